"""Spans and log records for OpenTelemetry."""

from __future__ import annotations

import json
from typing import Any

from anftrace.info.errors import InputError
from anftrace.telemetry.events import Event, ProfileEvent, Severity, as_record
from anftrace.telemetry.frames import frame_facts
from anftrace.tracing.stack import Frame, stack

_SEVERITY_NUMBERS = (5, 9, 13, 17, 21)


class OpenTelemetrySink:
    """Frames and profile events become spans, the rest log records. Providers default to the global ones."""

    def __init__(self, tracer_provider: Any = None, logger_provider: Any = None) -> None:
        try:
            from opentelemetry import logs, trace
        except ImportError:
            raise InputError("this needs OpenTelemetry: pip install 'anftrace[otel]'") from None
        self._trace, self._logs = trace, logs
        self._tracer = trace.get_tracer("anftrace", tracer_provider=tracer_provider)
        self._logger = logs.get_logger("anftrace", logger_provider=logger_provider)
        self._spans: dict[Frame | None, Any] = {}

    def __call__(self, event: Event) -> None:
        attributes = _flat(as_record(event))
        frames = [frame for frame in stack() if frame in self._spans]
        context = self._context(frames[-1] if frames else None)
        if isinstance(event, ProfileEvent):
            span = self._tracer.start_span(
                event.name, context, attributes=attributes, start_time=event.timestamp * 1000
            )
            span.end((event.timestamp + event.duration) * 1000)
            return
        severity, body = event.severity, event.message
        for frame in frames if severity >= Severity.ERROR else ():
            self._spans[frame].set_status(self._trace.StatusCode.ERROR, body)
        self._logger.emit(
            timestamp=event.timestamp * 1000,
            context=context,
            severity_number=self._logs.SeverityNumber(_SEVERITY_NUMBERS[severity]),
            severity_text=severity.name,
            body=body,
            attributes=attributes,
        )

    def on_enter(self, frame: Frame) -> None:
        if frame not in self._spans:
            self._spans[frame] = self._tracer.start_span(frame.kind, self._context(frame.parent))

    def on_leave(self, frame: Frame, error: BaseException | None) -> None:
        if span := self._spans.pop(frame, None):
            name, facts = frame_facts(frame, error)
            span.update_name(name)
            span.set_attributes(_flat({"kind": frame.kind, **facts}))
            if error is not None:
                span.set_status(self._trace.StatusCode.ERROR, facts.get("error"))
            span.end()

    def _context(self, frame: Frame | None) -> Any:
        return self._trace.set_span_in_context(self._spans[frame]) if frame in self._spans else None


def _flat(record: dict[str, Any], prefix: str = "anftrace.") -> dict[str, Any]:
    """OpenTelemetry's attributes don't nest, and its integers are signed."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= _flat(value, prefix if key == "attributes" else f"{prefix}{key}.")
        elif key not in ("message", "timestamp"):
            is_plain = isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 2**63)
            flat[prefix + key] = value if is_plain else json.dumps(value, default=str)
    return flat
