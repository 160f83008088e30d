"""Making a deep stack short enough to read."""

from collections.abc import Sequence
from typing import NamedTuple

from anftrace.info.text import plural
from anftrace.report.records import Call

_LONGEST_CYCLE = 16
_KEPT_OUTERMOST = 3


class Fold(NamedTuple):
    """Frames that are not shown, and the words that stand for them."""

    frames: int
    text: str
    period: int = 0  # of a cycle, whose first round stands just before the fold


def fold(calls: Sequence[Call], limit: int = 10) -> list[int | Fold]:
    """At most `limit` entries: indices of the calls to show, and folds. The innermost is always shown."""
    entries = _fold_libraries(calls, _fold_cycles(calls))
    if len(entries) <= limit:
        return entries
    head = min(_KEPT_OUTERMOST, limit // 3)
    tail = len(entries) - (limit - head - 1)
    hidden = sum(entry.frames if isinstance(entry, Fold) else 1 for entry in entries[head:tail])
    return [*entries[:head], Fold(hidden, plural(hidden, "more frame")), *entries[tail:]]


def _fold_cycles(calls: Sequence[Call]) -> list[int | Fold]:
    keys = [(c.name, c.location and (c.location.file, c.location.line, c.location.col)) for c in calls[:-1]]
    entries: list[int | Fold] = []
    start = 0
    while start < len(keys):
        period, repeats = _cycle_at(keys, start)
        entries += range(start, start + period)
        if repeats:
            what = "the frame above repeats" if period == 1 else f"the {period} frames above repeat"
            entries.append(Fold(period * repeats, f"{what} {plural(repeats, 'more time')}", period))
        start += period * (repeats + 1)
    return [*entries, len(keys)] if calls else []


def _cycle_at(keys: Sequence[object], start: int) -> tuple[int, int]:
    """The period of the cycle that begins at `start`, and how often it repeats after its first round."""
    best, covered = (1, 0), 1
    for period in range(1, _LONGEST_CYCLE + 1):
        end = start + period
        while end < len(keys) and keys[end] == keys[end - period]:
            end += 1
        repeats = (end - start) // period - 1
        if repeats and period * repeats > 1 and end - start > covered:
            best, covered = (period, repeats), end - start
            if covered > 2 * _LONGEST_CYCLE:  # no longer period can cover more
                break
    return best


def _fold_libraries(calls: Sequence[Call], entries: list[int | Fold]) -> list[int | Fold]:
    def in_library(index: int) -> bool:
        location = calls[index].location
        return location is not None and location.in_library

    if all(in_library(entry) for entry in entries if isinstance(entry, int)):
        return entries
    folded: list[int | Fold] = []
    hidden = 0
    for position, entry in enumerate(entries):
        if isinstance(entry, Fold) and hidden >= entry.period:
            hidden += entry.frames
        elif isinstance(entry, int) and in_library(entry) and 0 < position < len(entries) - 1:
            hidden += 1
        else:
            folded += [Fold(hidden, plural(hidden, "library frame")), entry] if hidden else [entry]
            hidden = 0
    return folded
