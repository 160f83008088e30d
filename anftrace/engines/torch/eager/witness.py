"""What the explainers of a real run have in common."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from anftrace import Collector, Diagnostic, Facet, Location, Tracer
from anftrace.engines.torch.eager.live import Failure, LiveRecorder
from anftrace.engines.torch.ir.graph import Call, Node


@dataclass
class Finding:
    """The draft of a diagnostic. `node` may be any that was recorded, and is shown under its own calls."""

    node: Node
    message: str
    code: str | None
    blame: Sequence[tuple[Any, Facet]] = ()
    notes: list[str | tuple[str, Location]] = field(default_factory=list)
    help: str | None = None
    severity: Literal["error", "warning"] = "error"

    def diagnostic(self, tracer: Tracer) -> Diagnostic:
        chain: list[Node | Call] = [self.node]
        node = self.node
        while call := node.call:
            chain += [call, call.node] if call.node.call else [call]
            node = call.node
        if len(chain) == 2 and len(self.node.sites) < 2:  # A stack of one line says nothing more.
            del chain[1]
        collector = Collector()
        with contextlib.ExitStack() as frames:
            for item in reversed(chain):
                frames.enter_context(
                    (tracer.enter_node if isinstance(item, Node) else tracer.enter_evaluator)(item)
                )
            said = self.message
            collector.add(
                said,
                severity=self.severity,
                code=self.code,
                blame=self.blame,
                help=self.help,
                notes=self.notes,
            )
        return collector.report().diagnostics[0]


class Witness:
    """Knows one kind of trouble. It may watch the run for it, and says what it saw when an error escapes."""

    def __init__(self, recorder: LiveRecorder, warn: Callable[[Finding], None]) -> None:
        self.recorder, self.warn = recorder, warn

    def watching(self) -> contextlib.AbstractContextManager[object]:
        """The hooks that it needs while the run is watched."""
        return contextlib.nullcontext()

    def explain(self, error: BaseException, failure: Failure, finding: Finding) -> None:
        """Improve the finding, if this trouble is behind the error. Nothing here is recorded."""
