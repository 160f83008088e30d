"""`check` and `snapshot`, for every engine."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from anftrace import Collector, Diagnostic, InputError, Report
from anftrace.checking.advice.candidates import candidates
from anftrace.checking.advice.repeats import fold_errors, fold_repeats
from anftrace.checking.advice.trials import Trials
from anftrace.checking.binding import Values
from anftrace.checking.conflicts import report_conflict
from anftrace.checking.discovery import find_engine
from anftrace.checking.protocol import Engine, Job, Run
from anftrace.checking.specs import Inputs
from anftrace.shapes import Conditions


class _Outcome(NamedTuple):
    inputs: Values  # as they were run, so with any sizes that the engine made up
    run: Run | None
    report: Report
    seconds: float  # of processor time


def check(
    target: object,
    inputs: Inputs = None,
    *,
    dims: Mapping[str, int] | None = None,
    engine: Engine | str | None = None,
    **options: Any,
) -> Report:
    """The faults of a target, with help that was tried. The target may be a `Job`, which is left open."""
    with _opened(target, engine, options) as job:
        outcome = _infer(job, job.bind(inputs, dims))
        if outcome.run is None or outcome.report.verdict != "error":
            return outcome.report
        trials = Trials(job, outcome.inputs, cost=0 if job.warms_up else outcome.seconds)
        diagnostics = _with_help(fold_repeats(outcome.report.diagnostics), trials)
        return replace(outcome.report, diagnostics=tuple(diagnostics))


def snapshot(
    target: object,
    inputs: Inputs = None,
    *,
    around: str | None = None,
    dims: Mapping[str, int] | None = None,
    engine: Engine | str | None = None,
    **options: Any,
) -> Report:
    """The target's graph with its inferred types, to draw or list. It also names the faults, if any."""
    with _opened(target, engine, options) as job:
        outcome = _infer(job, job.bind(inputs, dims))
        return outcome.run.snapshot(outcome.report, around) if outcome.run else outcome.report


def _opened(
    target: object, engine: Engine | str | None, options: Mapping[str, Any]
) -> contextlib.AbstractContextManager[Job]:
    if isinstance(target, Job):
        return contextlib.nullcontext(target)
    if not isinstance(engine, Engine):
        engine = find_engine(target, name=engine)
    for option in options:
        if option not in engine.options:
            raise InputError(f"--{option} doesn't apply to the {engine.name} engine")
    return engine.open(target, **options)


def _infer(job: Job, inputs: Values) -> _Outcome:
    """The main run: the only one whose faults are reported."""
    collector = Collector()
    started = time.process_time()
    with Conditions() as conditions:
        run = job.run(inputs, collector)
    seconds = time.process_time() - started
    if conflict := conditions.conflict():
        report_conflict(conflict, collector)
    if run is not None:
        job.note_inputs(collector, inputs, run.made_up)
        inputs = {**inputs, **run.made_up}
    return _Outcome(inputs, run, collector.report(), seconds)


def _with_help(diagnostics: Sequence[Diagnostic], trials: Trials) -> Sequence[Diagnostic]:
    """With help on the first error that other inputs mend."""
    for fault in diagnostics:
        if fault.severity != "error" or fault.help or trials.are_over:
            continue
        operands = [operand.value for operand in fault.operands]
        changes = candidates(fault.origins, operands, trials.inputs, trials.job.declared)
        if suggestion := trials.first_passing(changes):
            helped = replace(fault, help=suggestion.text)
            diagnostics = [helped if other is fault else other for other in diagnostics]
            # A wrong layout is the one fault, however many nodes it upsets.
            return fold_errors(diagnostics, helped) if suggestion.only_moves_axes else diagnostics
    return diagnostics
