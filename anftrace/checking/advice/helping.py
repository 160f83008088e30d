"""Help for the first error that other inputs, or an edit of the model, mend."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from anftrace import Diagnostic
from anftrace.checking.advice.candidates import other_forms, other_sizes, with_declared_ranks
from anftrace.checking.advice.limits import Limits
from anftrace.checking.advice.repeats import fold_errors
from anftrace.checking.advice.suspects import find_suspects
from anftrace.checking.advice.trials import Suggestion, Trials
from anftrace.shapes.deadline import Overtime, within

_SECONDS_FOR_THE_RULE = 1.0


def with_help(diagnostics: Sequence[Diagnostic], trials: Trials) -> Sequence[Diagnostic]:
    diagnostics = _with_other_inputs(diagnostics, trials)
    fault = next(fault for fault in diagnostics if fault.severity == "error")
    if edit := trials.edit_for(fault):
        helped = replace(fault, help=f"{fault.help}\n\n{edit}" if fault.help else edit)
        return [helped if other is fault else other for other in diagnostics]
    return diagnostics


def _with_other_inputs(diagnostics: Sequence[Diagnostic], trials: Trials) -> Sequence[Diagnostic]:
    for fault in diagnostics:
        if fault.severity != "error" or fault.help or fault.is_brief or trials.are_over:
            continue
        if suggestion := _suggestion(fault, trials):
            helped = replace(fault, help=suggestion.text)
            diagnostics = [helped if other is fault else other for other in diagnostics]
            # A wrong layout is one fault, however many nodes it upsets. So is a size that fails each join.
            are_alike = all(other.code == fault.code for other in diagnostics if other.severity == "error")
            is_one_fault = suggestion.only_changes_layout or (are_alike and suggestion.meets_one_rule)
            return fold_errors(diagnostics, helped, len(suggestion.change)) if is_one_fault else diagnostics
    return diagnostics


def _suggestion(fault: Diagnostic, trials: Trials) -> Suggestion | None:
    """Another dtype, rank or layout comes first: sizes that pass would only hide such a mistake."""
    job, inputs = trials.job, trials.inputs
    suspects = list(find_suspects(fault.origins, inputs))
    forms = list(other_forms(suspects, fault.origins, [operand.value for operand in fault.operands], inputs))
    forms += with_declared_ranks(inputs, job.declared)
    found = trials.first_passing(filter(trials.needs_no_export, forms), suspects)
    if found or not suspects or trials.are_over:
        return found
    limits, nearest, rule = None, [], ""
    with trials.one_more():
        limits = Limits(job, inputs, suspects)
        nearest = list(limits.changes())
    guessed = list(other_sizes(suspects, inputs, job.declared))
    ordered = [*nearest, *forms, *guessed] if limits and limits.are_plain else [*forms, *guessed, *nearest]
    found = trials.first_passing(ordered, suspects)
    if found and limits:
        with contextlib.suppress(Overtime), within(_SECONDS_FOR_THE_RULE):
            rule = limits.rule(found.change)
    if not (found and rule):
        return found
    return replace(found, text=f"{found.text}; {rule}", meets_one_rule=len(found.change) == 1)
