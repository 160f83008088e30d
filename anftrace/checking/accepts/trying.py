"""Conditions that no rule gave, found by checks with numbers.

From a point that passes, each name is moved alone, to find bounds and a period. What is found counts only if
it then predicts every check that was made, and others in which the names move together.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator, Sequence

from anftrace.checking.accepts.numbers import NumberChecks, Point
from anftrace.shapes import Expression
from anftrace.shapes.claims import Claim, compared, conjuncts, is_met, names_of
from anftrace.shapes.examples import nearest
from anftrace.shapes.patterns import Stretch, between, repeating
from anftrace.shapes.solver import Solver

_USUAL_BATCHES = (2, 1)
_USUAL_SIZES = (32, 64, 224, 256, 28, 128, 512, 1024, 16_000)
_SMALL = range(1, 41)
_PROBES = (1, 2, 3, 5, 12, 37, 101, 515, 4099, 100_003)
_PERIODS = (*range(1, 65), 80, 96, 100, 128, 160, 224, 256, 320, 512, 1024)
_LARGEST = 200_000
_JOINT_CHECKS = 8


def passing_point(checks: NumberChecks, solver: Solver, claims: Sequence[Claim]) -> Point | None:
    usual = [(batch, size) for size in _USUAL_SIZES for batch in _USUAL_BATCHES]
    small = [(batch, size) for size in _SMALL for batch in (1, size)] + [(batch, 32) for batch in _SMALL]
    points = (nearest(solver, claims, checks.guess(*sizes)) for sizes in (*usual, *small))
    return next(
        (point for point in itertools.takewhile(bool, points) if point and checks.passes(point)), None
    )


class Trial:
    """The search around `base`, which passes. The `proved` claims are known to be needed."""

    def __init__(self, checks: NumberChecks, solver: Solver, proved: Sequence[Claim], base: Point) -> None:
        self._checks, self._solver, self._base = checks, solver, base
        self._proved = proved
        self._claims = list(proved)

    def claims(self) -> list[Claim] | None:
        """What is needed beside the proved claims, or None if numbers don't settle it."""
        for first, second in itertools.combinations(self._checks.names, 2):
            self._claims += conjuncts(self._equality(first, second))
        bounded = 0
        for name in self._checks.names:
            if not all(self._is_predicted(self._moved({name: number})) for number in self._probes(name)):
                claim, has_end = self._pattern(name)
                self._claims += conjuncts(claim)
                bounded += has_end
        # Two sizes that are each held in place may be able to make up for each other, as an area's sides do.
        if bounded > 1:
            return None
        for point in (*self._joint_points(), *self._small_points()):
            self._checks.passes(point)
        if any(
            all(is_met(c, point) for c in self._claims) != passed for point, passed in self._checks.seen()
        ):
            return None
        return self._claims[len(self._proved) :]

    def _moved(self, numbers: Point) -> Point | None:
        """The point nearest to these numbers that meets the claims so far."""
        return nearest(self._solver, self._claims, {**numbers, **self._base, **numbers})

    def _is_predicted(self, point: Point | None) -> bool:
        return point is None or self._checks.passes(point) is not False

    def _probes(self, name: str) -> list[int]:
        here = self._base[name]
        return [here + 1, max(here - 1, 1), 2 * here, *_PROBES]

    def _equality(self, first: str, second: str) -> Claim:
        here = self._base[first]
        if here != self._base[second] or self._is_predicted(self._moved({first: 2 * here})):
            return True
        if self._is_predicted(self._moved({second: 2 * here})):
            return True
        together = self._moved({first: 2 * here, second: 2 * here})
        if not (together and together[first] != here and self._checks.passes(together)):
            return True
        claim = compared(Expression.named(first), "==", Expression.named(second))
        for name in (first, second):
            if here != 1 and self._checks.passes({**self._base, name: 1}):
                claim |= compared(Expression.named(name), "==", 1)
        return claim

    def _pattern(self, name: str) -> tuple[Claim, bool]:
        """A guess at the numbers that a name may take, and whether they have an end."""
        size, here = Expression.named(name), self._base[name]

        def accepts(number: int) -> bool:
            point = self._moved({name: number}) if number >= 1 else None
            return point is not None and point[name] == number and self._checks.passes(point) is not False

        def reach(step: int) -> int | None:
            steps = _last_accepted(lambda count: accepts(here + count * step), _LARGEST // abs(step))
            return None if steps is None else here + steps * step

        stretch = Stretch(reach(-1) or 1, reach(1))
        first, last = stretch
        claim: Claim = True
        if last is not None:
            periods = (p for p in (*_PERIODS, here) if p > last - first + 1)
            if period := next((p for p in periods if accepts(here + p) or accepts(here - p)), None):
                claim = repeating(size, stretch, period)
                first, last = first + (reach(-period) or here) - here, reach(period)
                first = 1 if first <= period else first
                last = last and last + (stretch.last or here) - here
        claim &= between(size, first, last)
        if not is_met(claim, {name: 1}) and accepts(1):
            claim |= compared(size, "==", 1)
        return claim, last is not None

    def _small_points(self) -> Iterator[Point]:
        """A guess is made from few numbers, and exceptions to it are mostly small, or come with a 1."""
        names = sorted({name for claim in self._claims[len(self._proved) :] for name in names_of(claim)})
        moves = [{name: number} for name in names for number in _SMALL]
        for name, other in itertools.permutations(self._base, 2):
            moves += [{name: number, other: 1} for number in _PROBES[:5]] if name in names else []
        for point in ({**self._base, **move} for move in moves):
            if all(is_met(claim, point) for claim in self._proved):
                yield point

    def _joint_points(self) -> Iterator[Point]:
        rng, base = random.Random(0), self._base
        tried = {name for claim in self._claims[len(self._proved) :] for name in names_of(claim)}
        for count in range(_JOINT_CHECKS if tried or len(base) > 1 else 0):
            guess = {name: rng.randint(1, 3 * number + 8) for name, number in base.items()}
            # Half of them meet only what was proved, so that they test what the rest refuses, too.
            if point := nearest(self._solver, self._claims if count % 2 else self._proved, guess):
                yield point
        if point := nearest(self._solver, self._proved, {name: 2 * number for name, number in base.items()}):
            yield point


def _last_accepted(accepts: Callable[[int], bool], limit: int) -> int | None:
    """The last of 0, 1, 2, ... that is accepted, given that 0 is. None if that goes on to the limit."""
    low, high = 0, 1
    while accepts(high):
        if high >= limit:
            return None
        low, high = high, high + 1 if high < 4 else min(4 * high + 1, limit)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if accepts(middle) else (low, middle)
    return low
