"""What a node that holds a graph needs of the walk that it is in."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from anftrace.engines.onnx.ir.graph import Graph, Scope, Wire
from anftrace.engines.onnx.walking.declarations import Declarations
from anftrace.engines.onnx.walking.faults import Faults
from anftrace.engines.onnx.walking.repeats import Repeats


class Walker(Protocol):
    faults: Faults
    declarations: Declarations
    repeats: Repeats
    active: list[Graph]  # being evaluated, outermost first

    def evaluate(self, scope: Scope, arguments: Mapping[str, Wire]) -> list[Wire]:
        """Infer the scope's graph, and give its results."""
