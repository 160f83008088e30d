"""The numbers that one name may take, in few words: bounds, a remainder, or a short list."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from anftrace.shapes.claims import Claim, all_of, any_of, compared
from anftrace.shapes.expressions import Expression

MOST_STRETCHES = 14  # enough to see a pattern of a few stretches repeat, after a few that don't fit it
_MOST_LISTED = 3
_MOST_EXCEPTIONS = 3


class Stretch(NamedTuple):
    """Numbers in a row that are all accepted. Without `last` it never ends."""

    first: int
    last: int | None


def stretches_of(is_accepted: Callable[[int], bool], end: int) -> Iterator[Stretch]:
    """By trying every number below `end`. One that reaches it is taken never to end."""
    for accepted, run in itertools.groupby(range(1, end), is_accepted):
        if accepted:
            numbers = list(run)
            yield Stretch(numbers[0], None if numbers[-1] == end - 1 else numbers[-1])


def between(size: Expression, first: int, last: int | None) -> Claim:
    if first == last:
        return compared(size, "==", first)
    return compared(size, ">=", first) & (last is None or compared(last, ">=", size))


def repeating(size: Expression, stretch: Stretch, period: int) -> Claim:
    """That `size` lies in the stretch, moved by any number of periods."""
    start, length = stretch.first % period, (stretch.last or stretch.first) - stretch.first + 1
    if length == 1:
        return compared(size % period, "==", start)
    if length == period - 1:
        return compared(size % period, "!=", (start - 1) % period)
    if start + length == period:
        return compared(size % period, ">=", start)
    return compared(length - 1, ">=", (size - start) % period)


def descriptions(size: Expression, stretches: Sequence[Stretch], greatest: int | None) -> Iterator[Claim]:
    """Guesses from the first stretches, the shortest first. The caller tests which one is exact."""
    if len(stretches) <= _MOST_LISTED:
        yield _listed(size, stretches)
    for count in range(min(_MOST_EXCEPTIONS + 1, len(stretches) - 1)):
        exceptions, rest = stretches[:count], stretches[count:]
        # The bounds may have cut the first and the last stretch short.
        whole = rest[1:-1] if len(rest) > _MOST_LISTED else rest
        for kinds in range(1, min(_MOST_LISTED + 1, len(whole))):
            period = whole[kinds].first - whole[0].first
            if all(b.first - a.first == period for a, b in zip(whole, whole[kinds:])):
                pattern = any_of(repeating(size, stretch, period) for stretch in whole[:kinds])
                bounded = between(size, 1, greatest) & pattern
                yield any_of([bounded, _listed(size, exceptions)])
                yield any_of(
                    [all_of([between(size, rest[0].first, None), bounded]), _listed(size, exceptions)]
                )
    if len(stretches) < MOST_STRETCHES // 2:
        yield _listed(size, stretches)


def _listed(size: Expression, stretches: Iterable[Stretch]) -> Claim:
    """A lone 1 comes last, since it is mostly there only because it broadcasts."""
    return any_of(between(size, *stretch) for stretch in sorted(stretches, key=lambda s: s.last == 1))
