"""Tracing a real run."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from anftrace import explain
from anftrace._support.files import Path
from anftrace.engines.torch.following.recorder import Recorder
from anftrace.engines.torch.ir.graph import Call

# More than one step of a large model needs, and a few megabytes.
_REMEMBERED_NODES = 4096


class Trace:
    def __init__(self, dump: Path | None) -> None:
        self._dump = dump

    def __enter__(self) -> None:
        here = sys._getframe(1)
        root = Call(here.f_code.co_name, None, None, None, here.f_back)
        self._recorder: Recorder | None = Recorder(root, _REMEMBERED_NODES)
        with contextlib.ExitStack() as stack:
            stack.enter_context(explain(dump=self._dump))
            stack.enter_context(self._recorder.tracer.enter_evaluator(root))
            stack.enter_context(self._recorder.following())
            self._stack = stack.pop_all()

    def __exit__(self, *exception: Any) -> None:
        # The recorder holds the last failure, whose traceback holds the user's tensors.
        recorder, self._recorder = self._recorder, None
        try:
            self._stack.__exit__(*exception)
        finally:
            if recorder:
                recorder.failure = recorder.root.base = None
