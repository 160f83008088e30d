"""A process of its own for onnxruntime, whose kernels can crash, hang or eat all memory."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

SECONDS_EACH, SECONDS_IN_ALL = 15.0, 60.0
PROGRAM = Path(__file__).with_name("child_main.py")


class NoAnswer(Exception):
    """The message says why."""


class Child:
    """Started by the first question, and again after a crash. Its owner must `close` it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._seconds_left = SECONDS_IN_ALL

    def ask(self, question: dict[str, Any]) -> dict[str, Any]:
        limit, start = min(SECONDS_EACH, self._seconds_left), time.monotonic()
        if limit <= 0:
            raise NoAnswer(f"onnxruntime has used up its {SECONDS_IN_ALL:g} s")
        process = self._process = self._process or _start()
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
            raise NoAnswer("onnxruntime took too long" if is_late else "onnxruntime crashed") from None
        finally:
            alarm.cancel()
            self._seconds_left -= time.monotonic() - start

    def hurry(self, seconds: float) -> None:
        """Give all further questions no more than this together."""
        self._seconds_left = min(self._seconds_left, seconds)

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(OSError), process:  # Leaving closes the pipes, and waits.
                process.kill()
            process.wait()


def _start() -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            # Without -P, this folder's types.py would hide the standard library's.
            [sys.executable, "-P", os.fspath(PROGRAM)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={"ORT_DISABLE_TELEMETRY": "1", **os.environ, "OPENBLAS_NUM_THREADS": "1"},
        )
    except OSError as error:
        raise NoAnswer(f"onnxruntime could not be started ({error.strerror})") from None
