"""Chrome's trace format, which Perfetto opens."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable
from typing import Any, Self

from anftrace.render.files import write_atomically
from anftrace.report.records import Diagnostic
from anftrace.telemetry.frames import frame_facts
from anftrace.tracing.observers import observe
from anftrace.tracing.stack import Frame, stack

Slice = dict[str, Any]


def write_trace(
    path: str | os.PathLike[str], slices: Iterable[Slice], lanes: dict[int, str], dropped: int = 0
) -> None:
    """`slices` are complete events, each after those inside it."""
    # A viewer nests slices that start together in the order that it reads them.
    events = list(slices)[::-1]
    events.sort(key=lambda event: (event["ts"], -event["dur"]))
    process = events[0]["pid"] if events else os.getpid()
    names = [("thread_name", lane, name) for lane, name in lanes.items()]
    names.append(
        ("process_name", 0, f"anftrace ({dropped:,} earlier events dropped)" if dropped else "anftrace")
    )
    heading = [
        {"ph": "M", "name": kind, "pid": process, "tid": lane, "args": {"name": name}}
        for kind, lane, name in names
    ]
    trace = {"traceEvents": heading + events, "displayTimeUnit": "ms", "otherData": {"dropped": dropped}}
    write_atomically(path, json.dumps(trace, default=str).encode())


class TraceRecorder:
    """As a `with` block, times every frame. Past `limit` it drops the oldest, and counts them."""

    def __init__(self, limit: int = 200_000) -> None:
        self._slices: deque[Slice] = deque(maxlen=limit)
        self._open: dict[Frame, list[tuple[int, int, dict[str, str]]]] = {}
        self._lanes: dict[tuple[int, str], int] = {}
        self._lock = threading.Lock()
        self._started = time.perf_counter_ns()
        self.dropped = 0

    def __enter__(self) -> Self:
        self._observation = observe(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._observation.close()
        self._open.clear()

    def save(self, path: str | os.PathLike[str]) -> None:
        with self._lock:
            slices, lanes = list(self._slices), {lane: name for (_, name), lane in self._lanes.items()}
        write_trace(path, slices, lanes, self.dropped)

    def on_enter(self, frame: Frame) -> None:
        key = threading.get_native_id(), _lane_name()
        with self._lock:
            if key not in self._lanes and len(self._lanes) >= (self._slices.maxlen or 0):
                self.dropped += 1
                return
            lane = self._lanes.setdefault(key, len(self._lanes) + 1)
        self._open.setdefault(frame, []).append((self._now(), lane, {}))

    def on_diagnostic(self, diagnostic: Diagnostic) -> None:
        """An engine that collects its faults raises nothing, so its frames are marked here."""
        for frame in stack() if diagnostic.severity == "error" else ():
            for _, _, marks in self._open.get(frame, ()):
                marks.setdefault("error", diagnostic.message)

    def on_leave(self, frame: Frame, error: BaseException | None) -> None:
        ended, visits = self._now(), self._open.get(frame)
        if not visits:
            return
        started, lane, marks = visits.pop()
        if not visits:
            del self._open[frame]
        name, facts = frame_facts(frame, error)
        event: Slice = {"ph": "X", "name": name, "cat": frame.kind, "ts": started, "dur": ended - started}
        event |= {"pid": os.getpid(), "tid": lane, "args": facts | marks}
        if "error" in event["args"]:
            event["args"]["failed"], event["cname"] = True, "terrible"
        with self._lock:
            self.dropped += len(self._slices) == self._slices.maxlen
            self._slices.append(event)

    def _now(self) -> int:
        return (time.perf_counter_ns() - self._started) // 1000


def _lane_name() -> str:
    """Tasks interleave within a thread, and their slices would overlap in one lane."""
    name, asyncio = threading.current_thread().name, sys.modules.get("asyncio")
    try:
        task = asyncio and asyncio.current_task()
    except RuntimeError:
        task = None
    return f"{name} / {task.get_name()}" if task else name
