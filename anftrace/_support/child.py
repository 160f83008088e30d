"""A process of its own for a runtime, whose kernels can crash, hang or eat all memory."""

from __future__ import annotations

import contextlib
import json
import math
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

_QUESTIONS_WORTH = 4  # all questions together get as much time as this many


class NoAnswer(Exception):
    """The message says why."""


class Crashed(NoAnswer):
    pass


class Child:
    """Serves the function `answer` of the file `program`. A limit of 0 is none. Its owner must `close` it.

    It is started by the first question, and again after a crash.
    """

    def __init__(self, program: Path, runtime: str, *, seconds_each: float = 0, most_bytes: int = 0) -> None:
        # A limit on processor time ends an endless loop even if we are killed.
        most_seconds = math.ceil(seconds_each * _QUESTIONS_WORTH * 1.5)
        self._arguments, self._runtime = [str(program), str(most_bytes), str(most_seconds)], runtime
        self._seconds_each = seconds_each or threading.TIMEOUT_MAX / _QUESTIONS_WORTH
        self._process: subprocess.Popen[bytes] | None = None
        self._seconds_left = self._seconds_each * _QUESTIONS_WORTH

    def ask(self, question: dict[str, Any]) -> dict[str, Any]:
        limit, start = min(self._seconds_each, self._seconds_left), time.monotonic()
        if limit <= 0:
            raise NoAnswer(f"{self._runtime} has used up its time")
        process = self._process = self._process or _start(self._arguments, self._runtime)
        assert process.stdin and process.stdout
        alarm = threading.Timer(limit, process.kill)
        try:
            alarm.start()
            process.stdin.write(json.dumps(question).encode() + b"\n")
            process.stdin.flush()
            return dict(json.loads(process.stdout.readline()))
        except (OSError, ValueError):
            is_late = time.monotonic() - start >= limit
            self.close()
            if is_late:
                raise NoAnswer(f"{self._runtime} took too long") from None
            raise Crashed(f"{self._runtime} crashed") from None
        finally:
            alarm.cancel()
            self._seconds_left -= time.monotonic() - start

    def allow(self, seconds: float = math.inf) -> None:
        """Start afresh on the time that further questions have together: as at first, or else `seconds`."""
        self._seconds_left = min(self._seconds_each * _QUESTIONS_WORTH, seconds)

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(OSError), process:  # Leaving closes the pipes, and waits.
                process.kill()
            process.wait()


def _start(arguments: list[str], runtime: str) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            # Without -P, a file of ours could hide a module of the standard library.
            [sys.executable, "-P", Path(__file__).with_name("child_main.py"), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={"ORT_DISABLE_TELEMETRY": "1", **os.environ, "OPENBLAS_NUM_THREADS": "1"},
        )
    except OSError as error:
        raise NoAnswer(f"{runtime} could not be started ({error.strerror})") from None
