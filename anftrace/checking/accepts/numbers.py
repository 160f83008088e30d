"""Checks with numbers for the named sizes."""

from __future__ import annotations

import time
from collections.abc import Mapping

from anftrace import InputError, Tracer
from anftrace._support.child import Disturbed
from anftrace.checking.binding import fill_names
from anftrace.checking.naming import Values, axes_in, free_names
from anftrace.checking.protocol import Job

Point = Mapping[str, int]  # a number for each name
_SECONDS = 20.0
_MOST_CHECKS = 1000
_TRACER = Tracer(name="sizes")  # so that a trace tells these checks from the main one


class OutOfTime(Exception):
    pass


class NumberChecks:
    """Each point is checked once, and all share a budget."""

    def __init__(self, job: Job, inputs: Values) -> None:
        self.job, self.inputs, self.names = job, inputs, free_names(inputs)
        self._inner = {dim for _, axis, dim in axes_in(inputs) if axis}
        self._verdicts: dict[tuple[int, ...], bool | None] = {}
        self._deadline = time.monotonic() + _SECONDS
        job.allow(_SECONDS)

    def guess(self, batch: int, size: int) -> dict[str, int]:
        """With `batch` for the names that stand only on first axes, and `size` for the others."""
        return {name: size if name in self._inner else batch for name in self.names}

    def inputs_at(self, point: Point) -> Values:
        return fill_names(self.inputs, point, {})

    def passes(self, point: Point) -> bool | None:
        """None if the check is undecided. Raises `OutOfTime`."""
        key = tuple(point[name] for name in self.names)
        if key not in self._verdicts:
            if time.monotonic() > self._deadline or len(self._verdicts) >= _MOST_CHECKS:
                raise OutOfTime
            try:
                with _TRACER.attempt("numbers for the named sizes"):
                    self._verdicts[key] = self.job.passes(self.inputs_at(point))
            except Disturbed:
                raise
            except InputError:  # Such sizes can't be fed at all.
                self._verdicts[key] = None
        return self._verdicts[key]

    def seen(self) -> list[tuple[Point, bool]]:
        """The points that were decided so far."""
        decided = ((key, verdict) for key, verdict in self._verdicts.items() if verdict is not None)
        return [(dict(zip(self.names, key)), verdict) for key, verdict in decided]
