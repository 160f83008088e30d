"""Carrying an exception's trail to another process, as when a pool's worker fails."""

from typing import Any

from anftrace.report.causes import annotations_of, failures_in, frames_of, trails_in
from anftrace.report.exceptions import locate, quoted
from anftrace.report.records import Diagnostic
from anftrace.report.report import Report
from anftrace.tracing.stack import stack
from anftrace.tracing.trail import Trail, ensure_trail


def reduce_trail(trail: Trail) -> tuple[Any, ...]:
    """Frames hold an engine's objects, which may not pickle, so what crosses to a process is their report."""
    if trail.diagnostic:
        return Trail, (), {"diagnostic": trail.diagnostic}
    if not trail.frames:
        return Trail, ([], trail.code, (), trail.help, trail.remote)
    owner = Exception()  # A trail that held its real owner would keep it alive in a cycle.
    owner.__context__ = trail.cause
    vars(ensure_trail(owner)).update(vars(trail))
    layers = next(failures_in(owner))
    trails = trails_in(layers)
    said = annotations_of(trails)
    # As in a traceback, frames still live stay behind: a forked worker's are copies of its parent's.
    staying = set(stack()).difference(trail.frames)
    frames = [frame for frame in frames_of(trails) if frame not in staying]
    notes = () if layers[-1] is owner else (f"raised from {quoted(layers[-1])}",)
    diagnostic = locate(Diagnostic("error", "", "", notes=notes), frames, trails, said.blame, draw=True)
    return Trail, ([], said.code, (), said.help, Report((diagnostic,)).to_json())
