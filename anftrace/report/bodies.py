"""Reading evaluators' nodes for the listing."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Mapping, Sequence

from anftrace.report.reader import Item, Reader
from anftrace.report.records import Body, Statement

_MAX_BODIES = 24
_AFTER_MARK = 20


def read_bodies(
    reader: Reader, evaluators: Sequence[Item], depths: Mapping[Hashable, int], *, longest: int
) -> tuple[Body, ...]:
    """The given evaluators, then those that they call. `depths` marks the nodes that are on the stack."""
    bodies: list[Body] = []
    seen = set()
    queue = deque(evaluators)
    while queue and len(bodies) < _MAX_BODIES:
        evaluator = queue.popleft()
        if (key := reader.key(evaluator)) in seen:
            continue
        seen.add(key)
        nodes = reader.refs(evaluator, "nodes")
        start = 0
        if len(nodes) > longest and depths:
            mark = next((i for i in reversed(range(len(nodes))) if reader.key(nodes[i]) in depths), 0)
            start = max(min(mark + _AFTER_MARK, len(nodes)) - longest, 0)
        statements = []
        for node in nodes[start : start + longest]:
            callees = reader.refs(node, "callees")
            queue += callees
            operands = tuple(map(reader.name, reader.refs(node, "operands")))
            depth = depths.get(reader.key(node))
            name = node.ref.name if isinstance(node.ref.name, str) else None
            statements.append(
                Statement(reader.node(node), operands, tuple(map(reader.label, callees)), depth, name)
            )
        after = len(nodes) - start - len(statements)
        bodies.append(Body(reader.call(evaluator), tuple(statements), start, after))
    return tuple(bodies)
