"""Finishing an engine's report."""

from dataclasses import replace

from anftrace import Report


def with_faults(drawn: Report, checked: Report) -> Report:
    """A snapshot with the faults that explain its missing types. Their own graphs would only repeat it."""
    return replace(drawn, diagnostics=tuple(replace(d, graph=None, listing=()) for d in checked.diagnostics))
