"""The tree of modules, each with what enters and leaves it, and how many parameters it uses."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from anftrace.render.shapes.common import FAILS, aligned, type_at
from anftrace.report.records import STORED_OPS
from anftrace.report.whole import Member, Port, WholeGraph

_MOST_TYPES = 3  # in one cell
_WIDEST_CELL = 40  # A longer one has a line for each type.
_DEEPEST_INDENT = 20


@dataclass(eq=False)
class _Branch:
    name: str
    parent: _Branch | None
    depth: int
    children: list[_Branch] = field(default_factory=list)
    ops: list[str | None] = field(default_factory=list)
    inputs: dict[Port, None] = field(default_factory=dict)
    outputs: dict[Port, None] = field(default_factory=dict)
    weights: dict[Hashable, int] = field(default_factory=dict)  # with the size of each
    fails: bool = False
    cells: tuple[tuple[str, ...], ...] = ()  # each with its lines
    likeness: int = 0  # the same for branches that are alike all the way down

    def and_ancestors(self) -> Iterator[_Branch]:
        branch: _Branch | None = self
        while branch:
            yield branch
            branch = branch.parent


def by_module(whole: WholeGraph, failing: Collection[int]) -> list[str]:
    """Empty if the model has no modules."""
    if len(whole.modules) < 2:
        return []
    branches = _branches(whole)
    _fill(branches, whole, failing)
    likenesses: dict[Hashable, int] = {}
    for branch in reversed(branches):
        branch.children = [child for child in branch.children if child.ops or child.inputs or child.children]
        count = sum(branch.weights.values())
        outputs = (FAILS,) if branch.fails else _types(whole, sorted(branch.outputs, key=_position))
        branch.cells = _types(whole, branch.inputs), outputs, (f"{count:,}",) if count else ()
        inner = tuple((child.name, child.likeness) for child in branch.children)
        branch.likeness = likenesses.setdefault((branch.cells, tuple(branch.ops), inner), len(likenesses))
    return aligned([("module", "inputs", "outputs", "parameters"), *_rows(branches[0])], numbers=3)


def _position(port: Port) -> tuple[int, int]:
    return port.member, port.result


def _branches(whole: WholeGraph) -> list[_Branch]:
    branches: list[_Branch] = []
    for module in whole.modules:
        if module.parent is None:
            branches.append(_Branch(module.name or "model", None, 0))
            continue
        parent, outer = branches[module.parent], whole.modules[module.parent]
        name = module.name if outer.is_function else module.name.removeprefix(f"{outer.name}.")
        branches.append(_Branch(name, parent, parent.depth + 1))
        parent.children.append(branches[-1])
    return branches


def _fill(branches: list[_Branch], whole: WholeGraph, failing: Collection[int]) -> None:
    stored: dict[int, Member] = {}  # weights and constants, also under the names that `Identity` gives them
    for index, member in enumerate(whole.members):
        branch, op = branches[member.module], member.node.op
        if op in STORED_OPS:
            stored[index] = member
        elif op == "Identity" and member.operands and member.operands[0].member in stored:
            stored[index] = stored[member.operands[0].member]
        elif op in ("input", "parameter"):
            branch.inputs[Port(index)] = None
        else:
            branch.ops.append(op)
            for port in member.operands:
                if port.member in stored:
                    _count(stored[port.member], branch, whole)
                else:
                    _cross(port, branches[whole.members[port.member].module], branch)
            for last in member.returns:
                _cross(Port(last), branches[whole.members[last].module], branch)
        for outer in branch.and_ancestors() if index in failing else ():
            outer.fails = True
    for port in whole.outputs:
        for outer in branches[whole.members[port.member].module].and_ancestors():
            outer.outputs[port] = None


def _cross(port: Port, maker: _Branch, reader: _Branch) -> None:
    """Note a value at each border between the module that makes it and one that reads it."""
    while maker is not reader:
        if maker.depth >= reader.depth:
            maker.outputs[port] = None
            maker = maker.parent or reader
        else:
            reader.inputs[port] = None
            reader = reader.parent or maker


def _count(stored: Member, reader: _Branch, whole: WholeGraph) -> None:
    """A module counts each weight that it reads once. Buffers, indices, masks and settings are none."""
    node, value = stored.node, stored.node.value
    if value is None or value.shape is None or node.attributes.get("buffer"):
        return
    is_learned = value.shape and value.dtype.startswith(("f", "bf"))
    if value.dtype in ("i64", "bool") or (node.op == "constant" and not is_learned):
        return
    # Each evaluation of a loop's body has its own member for the same weight.
    in_body = stored.module and whole.modules[stored.module].is_function
    key = (node.name, value) if in_body else id(stored)
    for branch in itertools.takewhile(lambda outer: key not in outer.weights, reader.and_ancestors()):
        branch.weights[key] = math.prod(size if isinstance(size, int) else 0 for size in value.shape)


def _types(whole: WholeGraph, ports: Iterable[Port]) -> tuple[str, ...]:
    types = [type_at(whole, port) for port in ports]
    runs = [(type_, len(list(alike))) for type_, alike in itertools.groupby(types)]
    shown = [type_ if count == 1 else f"{count} of {type_}" for type_, count in runs[:_MOST_TYPES]]
    rest = sum(count for _, count in runs[_MOST_TYPES:])
    shown += [f"and {rest:,} more"] if rest else []
    return (", ".join(shown),) if len(", ".join(shown)) <= _WIDEST_CELL else tuple(shown)


def _rows(root: _Branch) -> Iterator[tuple[str, ...]]:
    """Neighbours that are alike, and whose names differ only in a number, share their rows."""
    pending = [[root]]
    while pending:
        first, *others = pending.pop()
        name = first.name
        if others:
            last = others[-1].name
            name = f"{name if name == last else f'{name}..{last}'} x {len(others) + 1}"
        name = "  " * min(first.depth, _DEEPEST_INDENT) + name
        yield from itertools.zip_longest([name], *first.cells, fillvalue="")
        alike = itertools.groupby(
            first.children, lambda child: (child.likeness, re.sub(r"\d+", "", child.name))
        )
        pending += reversed([list(group) for _, group in alike])
