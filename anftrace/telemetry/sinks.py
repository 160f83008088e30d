"""Sinks on the standard library: `logging`, and a file of JSON lines."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Callable

from anftrace.info.errors import InputError
from anftrace.info.text import printable
from anftrace.telemetry.events import Event, LogEvent, as_record

_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)


def logging_sink(target: logging.Logger | logging.Handler) -> Callable[[Event], None]:
    """Each event becomes a record that holds it as `record.event`. Only log events rise above DEBUG."""

    def send(event: Event) -> None:
        level = _LEVELS[event.severity] if isinstance(event, LogEvent) else logging.DEBUG
        is_logger = isinstance(target, logging.Logger)
        if target.isEnabledFor(level) if isinstance(target, logging.Logger) else level >= target.level:
            name = target.name if is_logger and target.name else "anftrace"
            record = logging.LogRecord(name, level, "", 0, printable(summary(event)), None, None)
            record.event, record.created = event, event.timestamp / 1e6
            target.handle(record)

    return send


def summary(event: Event) -> str:
    if isinstance(event, LogEvent):
        place = f" ({event.code_location})" if event.code_location else ""
        return f"[{event.category}] {event.message}{place}"
    return json.dumps(as_record(event), default=str)


class JsonLinesSink:
    """Appends a line of JSON for each event. Raises `InputError` at once if the file can't be written."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.path.abspath(path)
        try:
            self._append(b"")
        except (OSError, ValueError) as error:
            raise InputError(f"cannot write {os.fspath(path)}: {getattr(error, 'strerror', error)}") from None

    def __call__(self, event: Event) -> None:
        self._append(json.dumps(as_record(event), default=str).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        # One write a line, so that threads, processes and Ctrl-C never leave half of one.
        with open(self._path, "ab", buffering=0) as file:
            file.write(line)
