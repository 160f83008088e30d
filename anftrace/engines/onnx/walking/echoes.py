"""Telling a fault from its echoes. A wrong mask clashes in every layer, and is one fault."""

from __future__ import annotations

from collections.abc import Iterator

from anftrace.engines.onnx.ir.graph import Instance, Leaf

_MAX_UPSTREAM = 2000
_Node = Instance | Leaf


class Echoes:
    """Nodes that failed alike. Each search is remembered, so many faults take linear time."""

    def __init__(self) -> None:
        self._tainted: set[_Node] = set()  # failed, or downstream of one that did
        self._clear: set[_Node] = set()  # with no such failure upstream

    def add(self, failed: Instance) -> None:
        self._tainted.add(failed)

    def follows_a_failure(self, start: Instance) -> bool:
        """Whether one of them lies a short way upstream."""
        if not self._tainted:
            return False
        queue: list[_Node] = [start]
        reader_of: dict[_Node, _Node] = {}
        for count, node in enumerate(queue):
            if count == _MAX_UPSTREAM:
                return False
            for source in _sources(node):
                if source in self._tainted:
                    while node is not start:
                        self._tainted.add(node)
                        node = reader_of[node]
                    return True
                if source not in reader_of and source not in self._clear:
                    reader_of[source] = node
                    queue.append(source)
        self._clear.update(queue)
        return False


def _sources(node: _Node) -> Iterator[_Node]:
    if isinstance(node, Instance):
        yield from (wire[0] for wire in node.inputs if wire)
    for feed in (node.feeds or ()) if isinstance(node, Instance) else filter(None, [node.feed]):
        yield from (wire[0] for wire in feed.wires)
