"""The events. Times are microseconds, and timestamps count from the Unix epoch."""

from __future__ import annotations

import enum
import os
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from anftrace.telemetry.status import Packed


def now() -> int:
    return time.time_ns() // 1000


class Severity(enum.IntEnum):
    """Any other number counts as verbose."""

    VERBOSE = 0
    INFO = 1
    WARNING = 2
    ERROR = 3
    FATAL = 4

    @classmethod
    def _missing_(cls, value: object) -> Severity:
        return cls.VERBOSE


@dataclass(frozen=True)
class LogEvent:
    severity: Severity
    message: str
    category: str = "anftrace"
    code_location: str = ""
    logger_id: str = "anftrace"
    timestamp: int = field(default_factory=now)
    status: Packed | None = None  # a `StatusCode` or a `DelegateStatus`
    attributes: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "severity", Severity(self.severity))


@dataclass(frozen=True)
class ProfileEvent:
    """Something that took time. Only a node event has an operator and a provider."""

    category: Literal["session", "node"]
    name: str
    timestamp: int
    duration: int
    process_id: int = field(default_factory=os.getpid)
    thread_id: int = field(default_factory=threading.get_native_id)
    operator: str | None = None
    provider: str | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict, hash=False)


Event = LogEvent | ProfileEvent


def as_record(event: Event) -> dict[str, Any]:
    """Plain data, without the fields that say nothing."""
    record: dict[str, Any] = {"type": type(event).__name__.removesuffix("Event").lower()}
    for name, value in ((f.name, getattr(event, f.name)) for f in fields(event)):
        if isinstance(value, Packed):
            source = getattr(value.source, "name", value.source)
            record[name] = {"source": source, "status": value.status, "code": value.code}
        elif value is not None and value != {}:
            record[name] = value.name.lower() if isinstance(value, Severity) else value
    return record
