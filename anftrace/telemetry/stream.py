"""Sending events to the sinks that are attached."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Callable

from anftrace.report.quoting import without_source
from anftrace.report.records import Diagnostic
from anftrace.telemetry.events import Event, LogEvent, Severity
from anftrace.telemetry.sinks import logging_sink
from anftrace.telemetry.status import StatusCode
from anftrace.tracing.observers import Observation, notify, observe

Sink = Callable[[Event], object]
_SEVERITIES = {"error": Severity.ERROR, "warning": Severity.WARNING, "note": Severity.INFO}
_delivering = threading.local()


class _Subscriber:
    """Wraps a sink as an observer, so that what the sink raises never reaches the engine."""

    def __init__(self, sink: Sink, is_telemetry: bool, has_source: bool) -> None:
        self.sink, self.is_telemetry, self.has_source = sink, is_telemetry, has_source
        for hook in () if is_telemetry else ("on_enter", "on_leave"):
            if hasattr(sink, hook):
                setattr(self, hook, getattr(sink, hook))

    def on_event(self, event: Event) -> None:
        is_serious = isinstance(event, LogEvent) and event.severity >= Severity.ERROR
        if (is_serious or not self.is_telemetry) and not getattr(_delivering, "is_busy", False):
            _delivering.is_busy = True  # A sink that logs must not hear itself.
            try:
                self.sink(event)
            finally:
                _delivering.is_busy = False

    def on_diagnostic(self, diagnostic: Diagnostic) -> None:
        if diagnostic.code == "stack":
            return
        if not self.has_source:
            diagnostic = without_source(diagnostic)
        node, attributes = diagnostic.node, {"stack": [call.name for call in diagnostic.stack[-32:]]}
        facts = {"node": node.name, "op": node.op, "scope": node.scope} if node else {}
        place = str(node.location) if node and node.location else ""
        facts = {key: value for key, value in facts.items() if value}
        severity = _SEVERITIES[diagnostic.severity]
        self.on_event(
            LogEvent(severity, diagnostic.message, diagnostic.code, place, attributes=facts | attributes)
        )


def attach(
    sink: Sink | logging.Logger | logging.Handler, *, telemetry: bool = False, source: bool = True
) -> Observation:
    """Send every event to `sink` until the result is closed, or its `with` block ends.

    Each diagnostic that an engine reports is a log event. A sink marked for `telemetry` gets only the log
    events that are errors or fatal. With `source=False`, a diagnostic's message quotes no source.
    """
    deliver = logging_sink(sink) if isinstance(sink, logging.Filterer) else sink
    return observe(_Subscriber(deliver, telemetry, source))


def emit(event: Event) -> None:
    notify("on_event", event)


def log(severity: int, message: str, *, category: str = "anftrace", status: StatusCode | None = None) -> None:
    """Emit a log event whose code location is the caller's."""
    caller = sys._getframe(1)
    place = f"{caller.f_globals.get('__name__')}:{caller.f_lineno} {caller.f_code.co_name}"
    emit(LogEvent(Severity(severity), message, category, place, status=status))
