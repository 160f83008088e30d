"""The diagnostic of one failure in an exception, whose frames may lie in several processes."""

import sys
from dataclasses import replace
from typing import cast

from anftrace.info.text import message_of, shorten
from anftrace.report.causes import annotations_of, frames_of, trails_in
from anftrace.report.diagnose import Allowance, diagnose
from anftrace.report.records import Diagnostic, Severity
from anftrace.report.report import Report
from anftrace.tracing.stack import Frame, entered_while_handling, stack
from anftrace.tracing.trail import Blame, Trail

LONGEST_MESSAGE = 4000


def diagnose_error(
    layers: list[BaseException],
    severity: Severity,
    said: Trail,
    *,
    draw: bool,
    allowance: Allowance | None = None,
) -> Diagnostic:
    trails = trails_in(layers)
    if finished := next((trail.diagnostic for trail in trails if trail.diagnostic), None):
        return replace(cast(Diagnostic, finished), severity=severity)
    live = stack()
    if any(trail.frames or trail.remote for trail in trails):
        # Live frames count only if the error is on its way through them, as from a worker.
        is_unwinding = sys.exception() is layers[0]
        live = [frame for frame in live if is_unwinding and not entered_while_handling(frame, layers[0])]
    error = layers[-1]
    said = annotations_of([said, *trails])
    wrappers = [layer for layer in layers[:-1] if _says_more(layer, error)]
    bare = Diagnostic(
        severity,
        said.code or type(error).__name__,
        shorten(message_of(error), LONGEST_MESSAGE),
        said.help,
        notes=tuple(f"raised again as {quoted(wrapper)}" for wrapper in wrappers[:1]),
    )
    return locate(bare, frames_of(trails, live), trails, said.blame, draw=draw, allowance=allowance)


def locate(
    bare: Diagnostic,
    frames: list[Frame],
    trails: list[Trail],
    blame: tuple[Blame, ...],
    *,
    draw: bool,
    allowance: Allowance | None = None,
) -> Diagnostic:
    """Diagnose the frames of this process, and go on into those that stayed in another."""
    remotes = [Report.from_json(trail.remote).diagnostics[0] for trail in trails if trail.remote]
    if not remotes:
        return diagnose(bare, frames, blame, draw=draw, allowance=allowance)
    here, group, there = diagnose(bare, frames, (), draw=False), remotes[0], remotes[-1]
    # A group member's stack already starts with the group's calls, unless it ran on its own stack.
    is_known = [call.name for call in there.stack[: len(group.stack)]] == [call.name for call in group.stack]
    calls = here.stack + (() if is_known else group.stack) + there.stack
    said_here = {name: getattr(here, name) for name in ("severity", "code", "message", "help")}
    return replace(there, stack=calls, notes=there.notes + here.notes, **said_here)


def quoted(error: BaseException) -> str:
    return f"{type(error).__name__}: {shorten(message_of(error), 300)}"


def _says_more(wrapper: BaseException, error: BaseException) -> bool:
    """Whether a wrapper is worth a note. Some engines quote an error in a new one at every level."""
    if isinstance(wrapper, BaseExceptionGroup):
        return False
    headline = message_of(error).partition("\n")[0]
    return not (isinstance(error, type(wrapper)) and headline in message_of(wrapper))
