"""One stream of events, and where it can go. Nothing leaves the machine unless an attached sink sends it."""

from anftrace.telemetry.chrome import TraceRecorder
from anftrace.telemetry.delegates import (
    DelegateSource,
    DelegateStatus,
    report_delegate_settings,
    report_delegate_status,
)
from anftrace.telemetry.descriptors import (
    GraphRecord,
    PointRecord,
    TaskRecord,
    TaskStreamRecord,
    TensorRecord,
    read_descriptors,
    write_descriptors,
)
from anftrace.telemetry.events import LogEvent, ProfileEvent, Severity
from anftrace.telemetry.otel import OpenTelemetrySink
from anftrace.telemetry.profiles import Kernel, Profile
from anftrace.telemetry.sinks import JsonLinesSink
from anftrace.telemetry.status import Source, StatusCode
from anftrace.telemetry.stream import attach, emit, log

__all__ = [
    "DelegateSource",
    "DelegateStatus",
    "GraphRecord",
    "JsonLinesSink",
    "Kernel",
    "LogEvent",
    "OpenTelemetrySink",
    "PointRecord",
    "Profile",
    "ProfileEvent",
    "Severity",
    "Source",
    "StatusCode",
    "TaskRecord",
    "TaskStreamRecord",
    "TensorRecord",
    "TraceRecorder",
    "attach",
    "emit",
    "log",
    "read_descriptors",
    "report_delegate_settings",
    "report_delegate_status",
    "write_descriptors",
]
