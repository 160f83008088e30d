"""The user's source, with the type of each line's result beside it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping

from anftrace.info.location import Location
from anftrace.info.text import cells, displayed, printable, shorten
from anftrace.render.excerpt import short_path
from anftrace.render.shapes.common import FAILS
from anftrace.render.shapes.executions import Executions, Line
from anftrace.report.whole import WholeGraph

_MOST_OUTCOMES = 12  # of one line
_WIDEST_CODE = 72  # A longer line has its types below it.
_LONGEST_LINE = 200
_LOOP = re.compile(r"\s*(for|while)\b")


def by_line(whole: WholeGraph, failing: Collection[int]) -> list[str]:
    """Empty if no node has a line. A line whose text the report lacks is shown by its number."""
    outcomes = Executions(whole, failing, set(_looped(whole))).outcomes
    files: dict[str, dict[int, str]] = {file: {} for file, _ in outcomes}
    for file, number in outcomes:
        files[file][number] = ""
    caveats = {excerpt.file: excerpt.caveat for excerpt in whole.excerpts if excerpt.caveat}
    for excerpt in whole.excerpts:
        lines = dict(_numbered(excerpt))
        if any((excerpt.file, number) in outcomes for number in lines):
            files[excerpt.file or ""].update(lines)
    shown = []
    for file, lines in files.items():
        caveat = f" ({printable(caveats[file])})" if file in caveats else ""
        types = {number: _some(list(outcomes.get((file, number), ()))) for number in lines}
        shown += ["", short_path(Location(file)) + caveat, *_annotated(lines, types)]
    return shown[1:]


def _numbered(excerpt: Location) -> Iterator[tuple[int, str]]:
    return enumerate(excerpt.text.split("\n") if excerpt.text else (), excerpt.line or 1)


def _looped(whole: WholeGraph) -> Iterator[Line]:
    """The lines that begin a `for` or `while`, or are indented under one."""
    for excerpt in whole.excerpts:
        loop_indent = None
        for number, text in _numbered(excerpt):
            indent = len(text) - len(text.lstrip())
            if loop_indent is not None and indent <= loop_indent and text.strip()[:1] not in ("", "#"):
                loop_indent = None
            if loop_indent is None and _LOOP.match(text):
                loop_indent = indent
            if loop_indent is not None:
                yield excerpt.file or "", number


def _some(outcomes: list[str]) -> list[str]:
    if len(outcomes) <= _MOST_OUTCOMES:
        return outcomes
    *skipped, last = outcomes[_MOST_OUTCOMES - 2 :]
    kept = [FAILS] if FAILS in skipped else []
    return [*outcomes[: _MOST_OUTCOMES - 2], f"... {len(skipped) - len(kept):,} more", *kept, last]


def _annotated(lines: Mapping[int, str], types: Mapping[int, list[str]]) -> Iterator[str]:
    code = {
        number: shorten(displayed(text).rstrip(), _LONGEST_LINE) for number, text in sorted(lines.items())
    }
    width = max((w for n in code if types[n] and (w := cells(code[n])) <= _WIDEST_CODE), default=0)
    gutter = len(str(max(code)))
    for position, (number, text) in enumerate(code.items()):
        if position and text and number - 1 not in code:
            yield f"{'':{gutter}} |"
        below = [printable(outcome) for outcome in types[number]]
        if below and cells(text) <= width:
            text += " " * (width - cells(text) + 2) + below.pop(0)
        yield f"{number:{gutter}} | {text}".rstrip()
        yield from (f"{'':{gutter}} | {'':{width}}  {outcome}" for outcome in below)
