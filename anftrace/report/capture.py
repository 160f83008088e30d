"""Reports from exceptions and from the live stack."""

from __future__ import annotations

import copyreg
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from anftrace.info.text import message_of, shorten
from anftrace.report.diagnose import diagnose
from anftrace.report.records import SEVERITIES, Diagnostic, Severity
from anftrace.report.report import Report
from anftrace.tracing.observers import notify
from anftrace.tracing.stack import Frame, entered_while_handling, stack
from anftrace.tracing.trail import Blame, Trail, cause_of, ensure_trail, trail_of

# Reading a graph costs time in its size, so only the first few diagnostics of a severity get one.
_MAX_DRAWN = 8
_LONGEST_MESSAGE = 4000


def capture(error: BaseException | None = None) -> Report:
    """The report of an error, with a diagnostic per member of a group. With no error: the live stack."""
    if error is None:
        live = stack()
        message = "the inference stack" if live else "the inference stack is empty"
        return Report((diagnose(Diagnostic("note", "stack", message), live, ()),))
    diagnostics: list[Diagnostic] = []
    for layers in _members(error):
        diagnostics.append(_diagnose_error(layers, "error", Trail(), draw=len(diagnostics) < _MAX_DRAWN))
        if diagnostics[-1].node and not (trail := ensure_trail(layers[-1])).announced:
            trail.announced = True
            notify("on_diagnostic", diagnostics[-1])
    return Report(tuple(diagnostics))


class Collector:
    """Gathers the diagnostics of an engine that goes on after a fault."""

    def __init__(self) -> None:
        self._diagnostics: list[Diagnostic] = []
        self._counts = dict.fromkeys(SEVERITIES, 0)

    def add(
        self,
        error_or_message: BaseException | str,
        *,
        severity: Severity = "error",
        code: str | None = None,
        blame: Iterable[Blame] = (),
        help: str | None = None,
        notes: Iterable[str] = (),
    ) -> None:
        """Record a fault with the stack as it is now, or as the exception left it.

        What could not be checked is a "note" whose code is "undecided" or starts with "undecided.".
        """
        if severity not in self._counts:
            raise ValueError(f'severity is "error", "warning" or "note", not {severity!r}')
        said = Trail(code=code, blame=tuple(blame), help=help)
        if isinstance(error_or_message, BaseException):
            found = [
                _diagnose_error(layers, severity, said, draw=self._count(severity) <= _MAX_DRAWN)
                for layers in _members(error_or_message)
            ]
        else:
            message = shorten(str(error_or_message), _LONGEST_MESSAGE)
            bare = Diagnostic(severity, code or "inference", message, help)
            found = [diagnose(bare, stack(), said.blame, draw=self._count(severity) <= _MAX_DRAWN)]
        remarks = (notes,) if isinstance(notes, str) else tuple(notes)
        for diagnostic in found:
            self._diagnostics.append(replace(diagnostic, notes=remarks + diagnostic.notes))
            notify("on_diagnostic", self._diagnostics[-1])

    def report(self) -> Report:
        return Report(tuple(self._diagnostics))

    def _count(self, severity: Severity) -> int:
        self._counts[severity] += 1
        return self._counts[severity]


def _members(error: BaseException) -> Iterator[list[BaseException]]:
    """Each failure in an error, as its layers: the groups and wrappers around it, outermost first."""
    pending = [[error]]
    while pending:
        layers = pending.pop()
        while wrapped := _wrapped(layers):
            layers += wrapped
        if isinstance(group := layers[-1], BaseExceptionGroup):
            # A member that was re-raised beside its group leads back to it.
            inner = [member for member in group.exceptions if not any(member is layer for layer in layers)]
            pending += [[*layers, member] for member in reversed(inner)]
            if inner:
                continue
        yield layers


def _wrapped(layers: list[BaseException]) -> list[BaseException]:
    """The chain of causes down to the next error that knows more of where the last layer failed."""
    seen = set(map(id, layers))
    chain: list[BaseException] = []
    error = layers[-1]
    own = trail_of(error)
    while (inner := cause_of(error)) is not None:
        if id(inner) in seen:
            break
        seen.add(id(inner))
        chain.append(inner)
        trail = trail_of(inner)
        if trail and (trail.frames or trail.remote):
            return chain if own is None or _lies_inside(trail, own, inner) else []
        if isinstance(inner, BaseExceptionGroup):
            is_only_lead = own is None and any(map(trail_of, inner.exceptions))
            return chain if error.__cause__ is inner or is_only_lead else []
        error = inner
    return []


def _lies_inside(inner: Trail, outer: Trail, inner_error: BaseException) -> bool:
    """Whether one failure was wrapped by the other, and isn't just an earlier one that was dealt with."""
    if outer.remote or not outer.frames:
        return not outer.remote
    if entered_while_handling(outer.frames[0], inner_error):
        return False
    frames = _frames([inner])
    if any(frame is outer.frames[0] for frame in frames):
        # A rejected attempt is told of as one, and is not where the engine gave up.
        return all(frame.kind != "attempt" for frame in frames[frames.index(outer.frames[0]) + 1 :])
    return not frames or frames[0] is not _frames([outer])[0]


def _trails(layers: list[BaseException]) -> list[Trail]:
    return [trail for layer in layers if (trail := trail_of(layer))]


def _frames(trails: list[Trail], live: Iterable[Frame] = ()) -> list[Frame]:
    """The frames of nested trails and those around them, outermost first, each once."""
    ordered: dict[Frame, None] = dict.fromkeys(live)
    for trail in trails:
        for exited in reversed(trail.frames):
            new = []
            frame: Frame | None = exited
            while frame is not None and frame not in ordered:
                new.append(frame)
                frame = frame.parent
            ordered.update(dict.fromkeys(reversed(new)))
    return list(ordered)


def _diagnose_error(
    layers: list[BaseException], severity: Severity, said: Trail, *, draw: bool
) -> Diagnostic:
    trails = _trails(layers)
    live = stack()
    if any(trail.frames or trail.remote for trail in trails):
        # Live frames count only if the error is on its way through them, as from a worker.
        is_unwinding = sys.exception() is layers[0]
        live = [frame for frame in live if is_unwinding and not entered_while_handling(frame, layers[0])]
    error = layers[-1]
    said = _annotations([said, *trails])
    wrappers = [layer for layer in layers[:-1] if _says_more(layer, error)]
    bare = Diagnostic(
        severity,
        said.code or type(error).__name__,
        shorten(message_of(error), _LONGEST_MESSAGE),
        said.help,
        notes=tuple(f"raised again as {_quoted(wrapper)}" for wrapper in wrappers[:1]),
    )
    return _locate(bare, _frames(trails, live), trails, said.blame, draw=draw)


def _annotations(trails: list[Trail]) -> Trail:
    """The code, blame and help, each from the first trail that has one."""
    return Trail(
        code=next((trail.code for trail in trails if trail.code), None),
        blame=next((trail.blame for trail in trails if trail.blame), ()),
        help=next((trail.help for trail in trails if trail.help), None),
    )


def _locate(
    bare: Diagnostic, frames: list[Frame], trails: list[Trail], blame: tuple[Blame, ...], *, draw: bool
) -> Diagnostic:
    """Diagnose the frames of this process, and go on into those that stayed in another."""
    remotes = [Report.from_json(trail.remote).diagnostics[0] for trail in trails if trail.remote]
    if not remotes:
        return diagnose(bare, frames, blame, draw=draw)
    here, group, there = diagnose(bare, frames, (), draw=False), remotes[0], remotes[-1]
    # A member knows the calls around its group, unless it ran on a stack of its own.
    is_known = [call.name for call in there.stack[: len(group.stack)]] == [call.name for call in group.stack]
    calls = here.stack + (() if is_known else group.stack) + there.stack
    said_here = {name: getattr(here, name) for name in ("severity", "code", "message", "help")}
    return replace(there, stack=calls, notes=there.notes + here.notes, **said_here)


def _quoted(error: BaseException) -> str:
    return f"{type(error).__name__}: {shorten(message_of(error), 300)}"


def _says_more(wrapper: BaseException, error: BaseException) -> bool:
    """Whether a wrapper is worth a note. Some engines quote an error in a new one at every level."""
    if isinstance(wrapper, BaseExceptionGroup):
        return False
    headline = message_of(error).partition("\n")[0]
    return not (isinstance(error, type(wrapper)) and headline in message_of(wrapper))


def _reduce_trail(trail: Trail) -> tuple[Any, ...]:
    """Frames hold an engine's objects, which may not pickle, so what crosses to a process is their report."""
    if not trail.frames:
        return Trail, ([], trail.code, (), trail.help, trail.remote)
    owner = Exception()  # A trail that held its real owner would keep it alive in a cycle.
    owner.__context__ = trail.cause
    vars(ensure_trail(owner)).update(vars(trail))
    layers = next(_members(owner))
    trails = _trails(layers)
    said = _annotations(trails)
    # As in a traceback, frames still live stay behind: a forked worker's are copies of its parent's.
    staying = set(stack()).difference(trail.frames)
    frames = [frame for frame in _frames(trails) if frame not in staying]
    notes = () if layers[-1] is owner else (f"raised from {_quoted(layers[-1])}",)
    diagnostic = _locate(Diagnostic("error", "", "", notes=notes), frames, trails, said.blame, draw=True)
    return Trail, ([], said.code, (), said.help, Report((diagnostic,)).to_json())


copyreg.pickle(Trail, _reduce_trail)
