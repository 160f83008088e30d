"""How a fake run ended, and what that means to the user."""

from __future__ import annotations

from typing import NamedTuple

from anftrace import Collector, Frame, resume
from anftrace.engines.torch import private, rules
from anftrace.engines.torch.fakes.faking import FakeRecorder, is_beyond
from anftrace.engines.torch.ir.graph import Wire
from anftrace.shapes import Clash

_TRACE_IT = "run it on real data inside `anftrace.engines.torch.trace()`"


class Failure(NamedTuple):
    error: Exception  # as it escaped
    cause: BaseException  # as the node raised it
    frame: Frame

    @property
    def essence(self) -> object:
        return type(self.cause), self.frame.obj.sites, self.frame.obj.call.path, str(self.clash)

    @property
    def clash(self) -> Clash:
        return rules.explain(self.frame.obj, self.cause)


class Recording(NamedTuple):
    recorder: FakeRecorder
    results: list[Wire]
    failure: Failure | None = None


def report_failure(collector: Collector, failure: Failure) -> None:
    error, cause, frame = failure
    with resume(frame):
        if not is_beyond(error):
            clash = failure.clash
            collector.add(str(clash), code=clash.code, blame=clash.blame)
        elif isinstance(cause, private.DEPENDS_ON_DATA):
            message = "what happens here depends on the data, so the rest was not checked"
            collector.add(message, severity="note", code="undecided.data", help=_TRACE_IT)
        else:
            message = f"fake tensors can't do this, so the rest was not checked: {rules.first_line(cause)}"
            collector.add(message, severity="note", code="undecided.fake", help=_TRACE_IT)
