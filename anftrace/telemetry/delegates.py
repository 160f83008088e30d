"""What a delegate reports of itself: the settings that it was given, and how it fared."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from anftrace.telemetry.events import LogEvent, Severity
from anftrace.telemetry.status import Packed
from anftrace.telemetry.stream import emit
from anftrace.tracing.observers import is_observed


class DelegateSource(enum.IntEnum):
    """TFLite's numbers for delegates, which are not those of `Source`."""

    NONE = 0
    GPU = 1
    NNAPI = 2
    HEXAGON = 3
    XNNPACK = 4
    COREML = 5


@dataclass(frozen=True)
class DelegateStatus(Packed):
    """A delegate's status, in that delegate's own numbering. 0 is success."""

    _SOURCES = DelegateSource

    source: int = DelegateSource.NONE
    status: int = 0


def report_delegate_settings(delegate: DelegateSource | str, settings: Mapping[str, Any]) -> None:
    """Emit a `delegate_settings` event. A custom delegate is given by its name, which precedes that."""
    if is_observed():
        said = ", ".join(f"{key}={value}" for key, value in settings.items()) or "the defaults"
        _report(delegate, "delegate_settings", Severity.INFO, f"settings: {said}", None, dict(settings))


def report_delegate_status(delegate: DelegateSource | str, status: DelegateStatus) -> None:
    """Emit a `delegate_status` event. A failure is a warning, since a model may still run without it."""
    if is_observed():
        severity = Severity.WARNING if status.status else Severity.INFO
        _report(delegate, "delegate_status", severity, f"status: {status.status}", status, {})


def _report(
    delegate: DelegateSource | str,
    event: str,
    severity: Severity,
    message: str,
    status: DelegateStatus | None,
    settings: dict[str, Any],
) -> None:
    name = delegate if isinstance(delegate, str) else DelegateSource(delegate).name
    category = f"{name}.{event}" if isinstance(delegate, str) else event
    attributes = {"delegate": name, "settings": settings} if status is None else {"delegate": name}
    emit(LogEvent(severity, f"{name} {message}", category, status=status, attributes=attributes))
