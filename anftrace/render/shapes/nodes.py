"""A table with a row for each result of each node."""

from __future__ import annotations

import csv
import io
from collections.abc import Collection

from anftrace.info.location import Location, users_line
from anftrace.info.text import printable
from anftrace.info.value import Value
from anftrace.render.excerpt import file_and_line
from anftrace.render.shapes.common import FAILS, aligned
from anftrace.report.records import Node
from anftrace.report.whole import WholeGraph

_COLUMNS = ("name", "op", "scope", "file", "line", "output", "dtype", "shape")
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # and their wide forms


def by_node(whole: WholeGraph, failing: Collection[int]) -> list[str]:
    rows = [["result", "op", "type", "module", "line"]]
    for index, member in enumerate(whole.members):
        node, place = member.node, _place(member.node)
        where = file_and_line(place) if place.file else ""
        for result in member.results:
            type_ = FAILS if index in failing else str(result.value or "?")
            rows.append([result.name, node.op or "", type_, node.scope or "", where])
    columns = [column for column in zip(*rows) if any(column[1:])]
    return aligned(list(zip(*columns)))


def as_csv(whole: WholeGraph) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for member in whole.members:
        node, place = member.node, _place(member.node)
        for result in member.results:
            row = node.name, node.op, node.scope, place.file, place.line, result.name, *_split(result.value)
            writer.writerow("" if cell is None else _as_text(str(cell)) for cell in row)
    return text.getvalue()


def _place(node: Node) -> Location:
    return users_line(node.location) if node.location else Location(None)


def _split(value: Value | None) -> tuple[str, str]:
    """The dtype and the shape. What is no tensor stands whole as the dtype."""
    if value is None or value.kind != "tensor":
        return str(value or ""), ""
    return value.dtype, str(value).removeprefix(value.dtype)


def _as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell, also where it splits cells at semicolons."""
    pieces = printable(cell).split(";")
    return ";".join(f"'{p}" if p.lstrip(' "').startswith(_STARTS_A_FORMULA) else p for p in pieces)
