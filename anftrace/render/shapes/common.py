"""What the three views share."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace

from anftrace.info.text import cells, printable
from anftrace.report.records import Diagnostic, Node
from anftrace.report.whole import Port, Result, WholeGraph

FAILS = "<- error"
_WIDEST_COLUMN = 64  # One longer cell pushes only its own row to the right.


def failing_members(whole: WholeGraph, diagnostics: Iterable[Diagnostic]) -> set[int]:
    """The member that each error stands at. Of several that look alike, the last that has no type."""
    members: dict[Hashable, int] = {}
    for index, member in sorted(enumerate(whole.members), key=lambda pair: pair[1].node.value is None):
        members[_likeness(member.node)] = index
    faults = (_likeness(d.node) for d in diagnostics if d.node and d.severity == "error")
    return {members[fault] for fault in faults if fault in members}


def _likeness(node: Node) -> Hashable:
    return node.name, node.op, node.scope, str(node.location)


def up_to_faults(whole: WholeGraph, failing: Collection[int]) -> WholeGraph:
    """Without the types that depend on a fault, which an engine only assumed so as to go on."""
    lost = set(failing)
    members = list(whole.members)
    for index, member in enumerate(whole.members):
        if index in lost or not lost.isdisjoint((*member.returns, *(p.member for p in member.operands))):
            lost.add(index)
            members[index] = replace(member, results=tuple(Result(r.name) for r in member.results))
    return replace(whole, members=tuple(members))


def type_at(whole: WholeGraph, port: Port) -> str:
    return str(whole.members[port.member].results[port.result].value or "?")


def aligned(rows: Sequence[Sequence[str]], *, numbers: int | None = None) -> list[str]:
    """Rows as columns of printable text. The column of `numbers` is set to the right."""
    shown = [[printable(cell) for cell in row] for row in rows]
    widths = [
        max((w for w in map(cells, column) if w <= _WIDEST_COLUMN), default=0) for column in zip(*shown)
    ]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - cells(cell))
        return padding + cell if column == numbers else cell + padding

    return ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in shown]
