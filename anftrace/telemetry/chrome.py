"""Chrome's trace format, which Perfetto opens."""

from __future__ import annotations

import itertools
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
    names = [("thread_name", lane, name) for lane, name in _untangle(events, lanes).items()]
    names.append(
        ("process_name", 0, f"anftrace ({dropped:,} earlier events dropped)" if dropped else "anftrace")
    )
    heading = [
        {"ph": "M", "name": kind, "pid": process, "tid": lane, "args": {"name": name}}
        for kind, lane, name in names
    ]
    # Perfetto lets no trace choose a colour, so a failed slice gets an arrow under its start.
    arrows = [
        {"ph": "i", "name": "failed", "s": "t"} | {key: event[key] for key in ("ts", "pid", "tid", "args")}
        for event in events
        if event["args"].get("failed")
    ]
    events = heading + events + arrows
    trace = {"traceEvents": events, "displayTimeUnit": "ms", "otherData": {"dropped": dropped}}
    write_atomically(path, json.dumps(trace, default=str).encode())


def _untangle(events: list[Slice], lanes: dict[int, str]) -> dict[int, str]:
    """Move each slice that wouldn't nest to a spare lane, and name the lanes in use.

    Greenlets and other schedulers interleave frames within a thread, and Perfetto drops such slices.
    """
    used: dict[int, str] = {}
    spare = itertools.count(max(lanes, default=0) + 1)
    rows: dict[int, dict[int, list[int]]] = {}  # for a lane and its spares, when their open slices end
    for index, event in enumerate(events):
        home, start, end = event["tid"], event["ts"], event["ts"] + event["dur"]
        row = rows.setdefault(home, {home: []})
        lane = next((lane for lane, ends in row.items() if _nests(start, end, ends)), None)
        lane = next(spare) if lane is None else lane
        row.setdefault(lane, []).append(end)
        used.setdefault(lane, lanes[home] if lane == home else f"{lanes[home]} ({len(row)})")
        events[index] = event | {"tid": lane}
    return used


def _nests(start: int, end: int, ends: list[int]) -> bool:
    while ends and ends[-1] <= start:
        ends.pop()
    return not ends or end <= ends[-1]


class TraceRecorder:
    """As a `with` block, times every frame. Past `limit` it drops the oldest, and counts them.

    With `source=False` an error is recorded by its code or class, since its message may quote source.
    """

    def __init__(self, limit: int = 200_000, *, source: bool = True) -> None:
        self._has_source = source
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
        for frame, visits in reversed(list(self._open.items())):  # Those still live end with the recording.
            for _ in list(visits):
                self.on_leave(frame, None)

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
                marks.setdefault("error", diagnostic.message if self._has_source else diagnostic.code)

    def on_leave(self, frame: Frame, error: BaseException | None) -> None:
        ended, visits = self._now(), self._open.get(frame)
        if not visits:
            return
        started, lane, marks = visits.pop()
        if not visits:
            self._open.pop(frame, None)
        name, facts = frame_facts(frame, error)
        if error is not None and not self._has_source:
            facts["error"] = type(error).__name__
        event: Slice = {"ph": "X", "name": name, "cat": frame.kind, "ts": started, "dur": ended - started}
        event |= {"pid": os.getpid(), "tid": lane, "args": facts | marks}
        if "error" in event["args"]:
            event["args"]["failed"] = True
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
