"""Watching a real run, and explaining the error that escapes from it."""

from __future__ import annotations

import contextlib
import sys
import traceback
import warnings
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from types import FrameType
from typing import Any, Self

from anftrace import Diagnostic, Report, Tracer, annotate, capture, snapshot
from anftrace.engines.torch import private, rules
from anftrace.engines.torch.eager.backward import Backward
from anftrace.engines.torch.eager.broadcasts import Broadcasts
from anftrace.engines.torch.eager.checkpoints import Checkpoints
from anftrace.engines.torch.eager.checks import OwnChecks
from anftrace.engines.torch.eager.devices import Devices
from anftrace.engines.torch.eager.edits import Edits
from anftrace.engines.torch.eager.indices import Indices
from anftrace.engines.torch.eager.live import Failure, LiveRecorder, failure_of, first_failed
from anftrace.engines.torch.eager.loaders import Loaders
from anftrace.engines.torch.eager.optimizers import Optimizers
from anftrace.engines.torch.eager.reading import ReadingAdapter, follow_sizes
from anftrace.engines.torch.eager.samples import Samples
from anftrace.engines.torch.eager.short_batches import ShortBatches
from anftrace.engines.torch.eager.variables import name_inputs
from anftrace.engines.torch.eager.witness import Finding, Witness
from anftrace.engines.torch.following.adapter import library_line
from anftrace.engines.torch.following.sites import is_users, live_sites, position_of, raising_sites
from anftrace.engines.torch.ir.graph import Call, Node

# Each may change what those before it have said.
_WITNESSES: tuple[type[Witness], ...] = (
    Optimizers,
    Edits,
    Backward,
    Indices,
    Devices,
    Broadcasts,
    OwnChecks,
    Loaders,
    ShortBatches,
    Samples,
    Checkpoints,
)
_MOST_DRAWN = 8
_EXPLAINED = "anftrace: explained"


class Watch:
    """A `with` block that follows this thread. It may be entered again, and remembers the earlier blocks.

    `name` stands first on a report's stack, and call sites end at the frame `base`.
    """

    def __init__(self, name: str = "<module>", base: FrameType | None = None) -> None:
        self.recorder = LiveRecorder(Call(name, None, None, None, base))
        self._witnesses = [kind(self.recorder, self._warn) for kind in _WITNESSES]
        self._blocks: list[contextlib.ExitStack] = []
        self._warnings: list[Diagnostic] = []
        self._warned: set[object] = set()
        self._reported: deque[Node] = deque(maxlen=_MOST_DRAWN)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as block:
            for witness in self._witnesses:
                block.enter_context(witness.watching())
            block.enter_context(self.recorder.following())
            block.enter_context(_warning_at_the_callers_line())
            self._blocks.append(block.pop_all())
        return self

    def __exit__(self, *_: Any) -> None:
        self._blocks.pop().close()

    def explain(self, error: BaseException, *, always: bool = False) -> None:
        """Make `capture(error)` give the whole story. Unless `always`, only if tensors are in play."""
        if not isinstance(error, Exception) or _EXPLAINED in vars(error):
            return
        self.recorder.resume()
        # The user's error must come out, whatever happens to its report.
        with contextlib.suppress(Exception), private.no_function_modes():
            if finding := self._finding(error, always):
                annotate(error, diagnostic=finding.diagnostic(self.recorder.tracer))
                vars(error)[_EXPLAINED] = True
                self._reported.append(finding.node)

    def warnings(self) -> Report:
        """Those that were found since the last call."""
        found, self._warnings = self._warnings, []
        return Report(tuple(found))

    def with_whole_graph(self, report: Report) -> Report:
        """With all that is still remembered of what led to the faults."""
        if not self._reported:
            return report
        with private.no_function_modes():
            drawn = snapshot(Tracer(ReadingAdapter(flat=()), name="torch"), list(self._reported), whole=True)
        return replace(report, whole=drawn.whole)

    def _finding(self, error: BaseException, always: bool) -> Finding | None:
        cause = first_failed(error) or error
        failure = failure_of(cause)
        if failure is None:
            if any(diagnostic.node for diagnostic in capture(error).diagnostics):  # another engine's
                return None
            failure = Failure(Node("raise", self.recorder.root))
            failure.node.sites = raising_sites(error.__traceback__)
        node = failure.node
        frames = [frame for each in (error, cause) for frame, _ in traceback.walk_tb(each.__traceback__)]
        name_inputs(self.recorder, node, frames)
        follow_sizes(node)
        clash = rules.explain(node, cause)
        finding = Finding(node, str(cause).strip() or type(cause).__name__, clash.code, clash.blame)
        if rules.first_line(cause) not in str(clash) and node.op != "raise":
            finding.notes.append(str(clash))
        for witness in self._witnesses:
            with contextlib.suppress(Exception):
                witness.explain(cause, failure, finding)
        if cause is not error:
            finding.notes.append(f"raised again as {type(error).__name__}: {rules.first_line(error)}")
        name_inputs(self.recorder, finding.node, frames)  # A witness may have brought in other tensors.
        if finding.node.op != "raise" or finding.node.operands:
            finding.notes += library_line(finding.node)
        is_bare = finding.node is node and node.op == "raise" and not (node.operands or finding.notes)
        return None if is_bare and node.call is self.recorder.root and not always else finding

    def _warn(self, finding: Finding) -> None:
        """Once for each line of the user's."""
        call, sites = finding.node.call, list(finding.node.sites)
        while call and not any(map(is_users, sites)):
            sites, call = [*sites, *call.node.sites], call.node.call
        place = finding.code, next(filter(is_users, sites), tuple(sites))
        if place not in self._warned:
            self._warned.add(place)
            self._reported.append(finding.node)
            finding.severity = "warning"
            frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
            name_inputs(self.recorder, finding.node, reversed(frames))
            self._warnings.append(finding.diagnostic(self.recorder.tracer))


@contextlib.contextmanager
def _warning_at_the_callers_line() -> Iterator[None]:
    """An operator's warning names the line that calls it, which would be ours."""
    ours, show = LiveRecorder.__torch_function__.__code__, warnings.showwarning

    def shown(message: Any, category: Any, filename: str, lineno: int, *rest: Any, **more: Any) -> None:
        frame: FrameType | None = sys._getframe()
        while filename == ours.co_filename and frame and frame.f_code is not ours:
            frame = frame.f_back
        for site in live_sites(frame, None)[:1] if filename == ours.co_filename else ():
            filename, lineno = site[0].co_filename, position_of(site)[0] or 0
        show(message, category, filename, lineno, *rest, **more)

    warnings.showwarning = shown
    try:
        yield
    finally:
        if warnings.showwarning is shown:
            warnings.showwarning = show
