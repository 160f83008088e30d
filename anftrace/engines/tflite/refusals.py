"""A model that LiteRT refuses as a whole, whatever its inputs.

LiteRT names no node then, but its words often fit only one node or tensor.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from importlib.metadata import version

from anftrace import Collector
from anftrace.engines.tflite.graph import Graph, Node, Tensor
from anftrace.engines.tflite.model import Model
from anftrace.engines.tflite.structure import at
from anftrace.telemetry import Severity, StatusCode, log

_NO_KERNEL = re.compile(r"Didn't find op for builtin opcode '(\w+)' version '(-?\d+)'")
_NO_OPERATOR = re.compile(r"builtin_code out of range: (\d+)")
_NO_DTYPE = re.compile("Unsupported data type")
_SHARED = re.compile(r"Tensor (\d+) is both input \d+ and output \d+")
_TENSOR = re.compile(r"Tensor (\d+) ")
_Fault = tuple[Graph, Node | Tensor | None, str, str]  # where, the code and the message


def tell(model: Model, reason: str, collector: Collector) -> None:
    anywhere = (model.graphs[0], None, "runtime.litert", "LiteRT refuses to load this model")
    graph, culprit, code, message = next(_faults(model, reason), anywhere)
    with at(graph, culprit):
        collector.add(message, code=code, notes=[f"LiteRT says: {reason}"])
    log(Severity.ERROR, reason, category="litert", status=StatusCode(status=1))


def _faults(model: Model, reason: str) -> Iterator[_Fault]:
    """What LiteRT's words point at, the surest first."""
    litert = f"LiteRT {version('ai-edge-litert')}"
    nodes = [node for graph in model.graphs for node in graph.nodes]
    if said := _NO_KERNEL.search(reason):
        message = f"{litert} has no kernel for version {said[2]} of {said[1]}"
        for node in nodes:
            if (node.op, node.version) == (said[1], int(said[2])):
                yield node.graph, node, "runtime.litert", message
        yield model.graphs[0], None, "runtime.litert", f"{message}, which the file lists but no node uses"
    if said := _NO_OPERATOR.search(reason):
        for node in nodes:
            if node.op == f"operator {said[1]}":
                yield node.graph, node, "runtime.litert", f"{litert} has no operator with the code {said[1]}"
    if _NO_DTYPE.search(reason):
        for graph in model.graphs:
            for tensor in (t for t in graph.tensors if t.declared.dtype == "?"):
                yield _fault_of(graph, tensor, f"{litert} doesn't know the dtype of `{tensor.name}`")
    if said := _SHARED.search(reason):
        for node in (n for n in nodes if not n.is_custom):
            for tensor in (t for t in node.outputs if t.index == int(said[1]) and t in node.operands):
                message = f"`{tensor.name}` is both an operand and a result of this {node.op}"
                yield node.graph, node, "graph.shared_tensor", message
    elif said := _TENSOR.search(reason):
        # Each subgraph numbers its tensors from 0, and LiteRT doesn't say which it means.
        graphs = [graph for graph in model.graphs if int(said[1]) < len(graph.tensors)]
        if len(graphs) == 1:
            tensor = graphs[0].tensors[int(said[1])]
            yield _fault_of(graphs[0], tensor, f"LiteRT refuses to load the tensor `{tensor.name}`")


def _fault_of(graph: Graph, tensor: Tensor, message: str) -> _Fault:
    return graph, tensor.maker or tensor, "runtime.litert", message
