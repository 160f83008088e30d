"""What a script, a test and a cell share: watching user code, and the report of how it ended."""

from __future__ import annotations

import contextlib
import sys
import threading
import traceback
from collections.abc import Iterator
from dataclasses import replace
from types import FrameType
from typing import TYPE_CHECKING

from anftrace import Diagnostic, Report, capture, format_text
from anftrace.integrations.imports import when_imported

if TYPE_CHECKING:
    from anftrace.engines.torch.eager.watching import Watch


class Explainer:
    """Knows of PyTorch only once the user's code has imported it. Other engines need no watching."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._watch: Watch | None = None

    @contextlib.contextmanager
    def watching(self, base: FrameType | None = None) -> Iterator[None]:
        """Follow what this thread does with tensors. Call sites end at the frame `base`."""
        thread = threading.get_ident()

        def start() -> None:
            if threading.get_ident() != thread:
                return
            try:
                from anftrace.engines.torch.eager.watching import Watch
            except (ImportError, AttributeError):  # A `torch` that we don't know must still run.
                return
            self._watch = self._watch or Watch(name=self._name)
            self._watch.recorder.root.base = base
            stack.enter_context(self._watch)

        with contextlib.ExitStack() as stack, when_imported("torch", start):
            yield

    def explain(self, error: BaseException) -> Report:
        """The error's report. It is empty if neither an engine nor a tensor had a part in the error."""
        if self._watch is None:
            return explain_afterwards(error)
        self._watch.explain(error)
        return _located(error)

    def with_whole_graph(self, report: Report) -> Report:
        return self._watch.with_whole_graph(report) if self._watch else report

    def warnings(self) -> Report:
        """Those found since the last call."""
        return self._watch.warnings() if self._watch else Report()


def explain_afterwards(error: BaseException) -> Report:
    """The report of an error that nothing watched."""
    report = _located(error)
    if report.diagnostics or not sys.modules.get("torch") or not isinstance(error, Exception):
        return report
    try:
        from anftrace.engines.torch.eager.afterwards import explain

        return explain(error)
    except Exception as problem:  # The user's error must stand, whatever happens to its report.
        message = f"the traceback could not be read ({type(problem).__name__}: {problem})"
        return Report((Diagnostic("note", "undecided.afterwards", message),))


def _located(error: BaseException) -> Report:
    report = capture(error) if isinstance(error, Exception) else Report()
    return report if any(diagnostic.node for diagnostic in report.diagnostics) else Report()


def not_yet_shown(report: Report, error: BaseException) -> Report:
    """Without what Python's traceback already holds, as a note that `explain()` or `trace()` added."""
    shown = "".join(traceback.format_exception(error))

    def is_shown(diagnostic: Diagnostic) -> bool:
        return format_text(Report((diagnostic,))).partition("\n")[0] in shown

    return replace(report, diagnostics=tuple(d for d in report.diagnostics if not is_shown(d)))


def joined(*reports: Report) -> Report:
    return Report(tuple(diagnostic for report in reports for diagnostic in report.diagnostics))
