"""Running the model with other inputs, until one change passes or the time for help is spent."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from anftrace import Diagnostic, Tracer, Value
from anftrace._support.words import spelled
from anftrace.checking.advice.mixing import mixes_samples
from anftrace.checking.advice.suspects import Suspect
from anftrace.checking.naming import Values, free_names
from anftrace.checking.protocol import Job
from anftrace.info.value import Dim
from anftrace.shapes import Conditions
from anftrace.shapes.deadline import Overtime, within

_SECONDS = 1.0
_SECONDS_FOR_NAMES = 3.0
_MOST_TRIES = 60
# A library's first calls may import much, so the first tries of a quick model get longer.
_FIRST_TRIES = 4
_GRACE_SECONDS = 5.0
_TRACER = Tracer(name="help")  # so that a trace tells the tries from the check


@dataclass(frozen=True, slots=True)
class Suggestion:
    """A change to the inputs with which the model passed."""

    change: Values
    text: str
    only_changes_layout: bool
    meets_one_rule: bool = False  # whether it only makes one input meet the model's conditions


class Trials:
    """The tries for one check, which share a budget. `cost` is the processor time that a run should take."""

    def __init__(self, job: Job, inputs: Values, *, cost: float) -> None:
        self.job, self.inputs = job, inputs
        self._cost, self._deadline = cost, time.process_time() + _SECONDS
        self._is_quick = cost * _FIRST_TRIES < _SECONDS
        self._tried: list[Values] = []
        job.allow(_SECONDS)

    @property
    def are_over(self) -> bool:
        if self._is_quick and len(self._tried) < _FIRST_TRIES:
            return time.process_time() > self._deadline + _GRACE_SECONDS
        return len(self._tried) >= _MOST_TRIES or time.process_time() + self._cost > self._deadline

    def first_passing(self, changes: Iterable[Values], suspects: Sequence[Suspect]) -> Suggestion | None:
        for change in self._ranked(changes):
            if self.are_over:
                break
            if change and change not in self._tried and self._mends(change, suspects):
                only_changes_layout = all(
                    _differs_only_in_layout(self.inputs[name], new) for name, new in change.items()
                )
                return Suggestion(change, self._text(change), only_changes_layout)
        return None

    def edit_for(self, fault: Diagnostic) -> str | None:
        if type(self.job).suggest_edit is Job.suggest_edit:  # A trace should show no try where none is made.
            return None
        with _TRACER.attempt("an edited model, for help"):
            return self.job.suggest_edit(fault, self.inputs)

    def needs_no_export(self, change: Values) -> bool:
        # Another rank is only ever tried for a good reason, so it keeps its place.
        return all(
            len(change[name].shape or ()) != len(self.inputs[name].shape or ())
            for name in self.job.overridden(change)
        )

    @contextlib.contextmanager
    def one_more(self) -> Iterator[None]:
        """For the run with names, which is no try: it has a time of its own, after which it ends."""
        started = time.process_time()
        with (
            contextlib.suppress(Overtime),
            _TRACER.attempt("named sizes, for help"),
            within(_SECONDS_FOR_NAMES),
        ):
            yield
        self._deadline += time.process_time() - started
        self.job.allow(_SECONDS)

    def _mends(self, change: Values, suspects: Sequence[Suspect]) -> bool:
        self._tried.append(change)
        started, inputs = time.process_time(), {**self.inputs, **change}
        # With a number for `past` in one input alone, `past + 1` in another would be free to be anything.
        if not set(free_names(inputs)) <= set(free_names(self.inputs)):
            return False
        with _TRACER.attempt("other inputs, for help"), Conditions() as conditions:
            has_passed = self.job.passes(inputs) and not conditions.conflict()
            self._cost = time.process_time() - started
            if any(equal is False for equal in conditions.unstretched.values()):
                return False  # A named size would have to be 1, and be stretched.
            return bool(has_passed) and not mixes_samples(self.job, suspects, inputs)

    def _ranked(self, changes: Iterable[Values]) -> list[Values]:
        """First what the file takes as it is, with the axes that it names alike kept equal."""
        ranked = []
        for change in changes:
            tied = self._tied(change)
            for option in (tied, change):
                differing = {name: value for name, value in option.items() if value != self.inputs[name]}
                ranked.append(((not self.needs_no_export(differing), option != tied), differing))
        return [change for _, change in sorted(ranked, key=lambda pair: pair[0])]

    def _tied(self, change: Values) -> Values:
        """The change, made to every axis of the same declared name and size too."""
        inputs, declared = self.inputs, self.job.declared

        def axes(name: str) -> list[tuple[Dim, Dim, Dim]]:
            """Each axis as it is declared, as it was and as it is changed. None if the ranks differ."""
            shapes = [value.shape or () for value in (declared[name], inputs[name], changed[name])]
            return list(zip(*shapes)) if len(set(map(len, shapes))) == 1 else []

        changed = {**inputs, **change}
        axes_by_input = {name: axes(name) for name in inputs if name in declared}
        moves: dict[tuple[Dim, Dim], Dim] = {
            (symbol, old): new
            for symbol, old, new in itertools.chain(*axes_by_input.values())
            if isinstance(symbol, str) and old != new
        }
        tied = dict(change)
        for name, sizes in axes_by_input.items():
            shape = [moves.get((symbol, old), new) if old == new else new for symbol, old, new in sizes]
            if shape != [new for _, _, new in sizes]:
                tied[name] = Value(changed[name].dtype, shape)
        return {name: tied[name] for name in inputs if name in tied}

    def _text(self, change: Values) -> str:
        text = "passes with " + spelled(change, " and ")
        if overridden := self.job.overridden(change):
            name, declared = overridden[0], self.job.declared[overridden[0]]
            kind = "a fixed " if all(isinstance(size, int) for size in declared.shape or ()) else ""
            text += f", but the model declares `{name}` as {kind}{declared} and must be exported again"
        return text


def _differs_only_in_layout(before: Value, after: Value) -> bool:
    """Whether axes were only moved, or axes of 1 added or dropped."""
    old, new = (Counter(size for size in value.shape or () if size != 1) for value in (before, after))
    return before.shape != after.shape and old == new
