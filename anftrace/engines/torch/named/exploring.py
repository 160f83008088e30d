"""Which sizes a model accepts, from runs along every route that its sizes can send it.

A run needs numbers. If they break a condition, the next are the nearest that meet all conditions so far.
Each fork is then tried the other way. Each route is run again at other numbers, and must say the same of
the names: if not, a size has slipped through Python unseen, as it does through `range`.
"""

from __future__ import annotations

import functools
import operator
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from anftrace.engines.torch.fakes.faking import is_beyond
from anftrace.engines.torch.fakes.recording import Failure, Recording
from anftrace.engines.torch.following.recorder import COMPOSITES
from anftrace.engines.torch.ir.route import Route, opposite
from anftrace.shapes import Claim, Conditions, require

Point = Mapping[str, int]
# For a name on a first axis, for one on another, and what each further name adds.
_FIRST_GUESS, _SECOND_GUESS, _LEAST_GUESS = (2, 64, 32), (3, 45, 2), (1, 1, 0)
_OUTER_GUESSES = (2, 1, 0), (5, 1100, 0)  # no larger, as a model may fill a NumPy array of that size squared
_LARGE_GUESS = (512, 4096, 0)  # for a fork on a product, which a search from small numbers misses
_OTHER_GUESSES = ((2, 32, 0), (1, 224, 0), (1, 28, 0), (1, 256, 0), (4, 8, 0), _LEAST_GUESS)
_MOST_ROUTES = 16
_MOST_RETRIES = 24
_SECONDS = 30.0


class Visit(NamedTuple):
    """A route with its last run. If that failed and `is_settled`, no size that comes this way passes."""

    route: Route
    recording: Recording
    is_settled: bool
    is_faithful: bool = True  # whether other numbers say the same of the names

    @property
    def refusal(self) -> Failure | None:
        """The failure, if it is one that no condition on the sizes would avoid."""
        return self.recording.failure if self.is_settled and self.route.is_doomed else None

    @property
    def essence(self) -> object:
        failure = self.recording.failure
        results = [wire.value for wire in self.recording.results]
        return list(self.route.conditions.found), self.steps, results, failure and failure.frame.obj.sites

    @property
    def steps(self) -> list[str]:
        return [node.op for node in self.recording.recorder.recent]


class Exploration:
    """`visits` are the routes that were run, and `unvisited` the forks that were only taken one way."""

    def __init__(
        self, run: Callable[[Route], Recording], fails: Callable[[Point], bool], is_inner: Mapping[str, bool]
    ) -> None:
        """`fails` runs with plain integers. `is_inner` has each name: is it on any axis but the first?"""
        self._run, self._fails, self._is_inner = run, fails, is_inner
        self._deadline = time.monotonic() + _SECONDS
        self.visits = [self._visit([], self._guess(*_FIRST_GUESS))]
        self.unvisited: list[tuple[Route, Claim]] = []
        pending = deque(_turns(self.visits[0].route, []))
        while pending:
            route, fork, given = pending.popleft()
            needs = _needing(given)
            point = needs.example(route.point) or needs.example(self._guess(*_LARGE_GUESS))
            if point is None and needs.conflict():
                continue
            if point is None or len(self.visits) >= _MOST_ROUTES or time.monotonic() > self._deadline:
                self.unvisited.append((route, fork))
                continue
            self.visits.append(self._visit(given, point))
            pending += _turns(self.visits[-1].route, given)

    def _guess(self, batch: int, size: int, step: int) -> Point:
        return {
            name: size + step * (index % 4) if is_inner else batch
            for index, (name, is_inner) in enumerate(self._is_inner.items())
        }

    def _visit(self, given: Sequence[Claim], point: Point) -> Visit:
        visit = first = self._settle(given, point)
        if (failure := visit.recording.failure) and is_beyond(failure.error):
            return visit
        for guess in _OTHER_GUESSES:
            if not visit.is_settled and (other := _needing(given).example(self._guess(*guess))):
                visit = self._settle(given, other)
        if not visit.is_settled:
            return first
        if visit is not first:  # Something that no rule knows has refused the first numbers.
            visit.route.note_gap(first.route)
        visit = self._cross_checked(visit, given, _SECOND_GUESS)
        if visit.recording.failure:  # A loop over a size may fail only once it is long.
            return self._cross_checked(visit, given, _LEAST_GUESS)
        if visit.is_faithful and not visit.route.conditions.gap and self._hides_a_branch(visit, given):
            return visit._replace(is_faithful=False)
        return visit

    def _hides_a_branch(self, visit: Visit, given: Sequence[Claim]) -> bool:
        """Python tells us nothing of `0.5 * T`, so a branch on it shows only in numbers on its other side."""
        needs = _needing([*given, *visit.route.conditions.found])
        for guess in _OUTER_GUESSES:
            if (point := needs.example(self._guess(*guess))) and point != visit.route.point:
                twin = Visit(route := Route(point), self._run(route), is_settled=True)
                failure = twin.recording.failure
                if not is_beyond(failure.error) if failure else twin.steps != visit.steps:
                    return True
        return False

    def _cross_checked(self, visit: Visit, given: Sequence[Claim], guess: tuple[int, int, int]) -> Visit:
        """The visit, as far as a run of its route from another guess bears it out."""
        route, has_failed = visit.route, bool(visit.recording.failure)
        given = [*given, *route.forks]
        point = _needing(given).example(self._guess(*guess))
        if point is None or point == route.point or not visit.is_settled:
            return visit
        twin = self._settle(given, point)
        if not twin.is_settled:
            route.note_gap(twin.route)
            return visit._replace(is_settled=not has_failed, is_faithful=not route.is_lost)
        if twin.essence == visit.essence:
            return visit
        if has_failed:
            return twin._replace(is_settled=not twin.recording.failure, is_faithful=False)
        return visit._replace(is_faithful=False)

    def _settle(self, given: Sequence[Claim], point: Point) -> Visit:
        """Run, and move the numbers on, until they pass or nothing is left to try."""
        for _ in range(_MOST_RETRIES):
            route = Route(point)
            recording = self._run(route)
            if (failure := recording.failure) is None:
                # A condition that is broken here is of an operator whose error the model has caught.
                return Visit(
                    route, recording, True, is_faithful=all(map(route.meets, route.conditions.found))
                )
            if is_beyond(failure.error):
                break
            found = route.conditions.found
            is_raise = failure.frame.obj.op in ("raise", "rnn_module", *COMPOSITES)
            if all(map(route.meets, found)):
                route.is_doomed |= is_raise
                return Visit(route, recording, route.is_doomed and not route.is_lost and self._fails(point))
            needs = _needing([*given, *found])
            if (nearest := needs.example(point)) is None:
                return Visit(route, recording, is_settled=bool(needs.conflict()) and not route.is_lost)
            if time.monotonic() > self._deadline:
                break
            point = nearest
        return Visit(route, recording, is_settled=False)


def _turns(route: Route, given: Sequence[Claim]) -> Iterator[tuple[Route, Claim, list[Claim]]]:
    """Each fork that isn't `given`, with what sizes must meet to come as far and then go the other way."""
    claims = list(route.conditions.found)
    for fork in route.forks:
        if fork not in given:
            yield route, fork, [*given, *claims[: claims.index(fork)], opposite(fork)]


def _needing(claims: Sequence[Claim]) -> Conditions:
    with Conditions() as conditions:
        require(functools.reduce(operator.and_, claims, True), "")
    return conditions
