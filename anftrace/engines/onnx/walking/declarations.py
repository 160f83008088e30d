"""The types that a model declares for its values, which may be stale."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal

from onnx import GraphProto, ValueInfoProto

from anftrace.engines.onnx.ir.graph import Graph, Instance
from anftrace.engines.onnx.ir.types import UNKNOWN, Type
from anftrace.shapes import Clash, Dim

# What is still meant to hold. Inputs that fill in open sizes outdate the shapes of values, but not what a
# body demands of its parameters. Replacing a fixed size outdates every shape, and a dtype everything.
Trust = Literal["all", "parameters", "dtypes", "nothing"]


class Declarations:
    def __init__(self, decode: Callable[[bytes], Type], trust: Trust) -> None:
        self._decode, self._trust = decode, trust
        self.holds_shapes = trust == "all"
        self.holds_parameters = trust in ("all", "parameters")
        self._by_graph: dict[Graph, dict[str, ValueInfoProto]] = {}
        self.sizes: Mapping[str, Dim] = {}  # what the names of the inputs' sizes stand for
        self._stale: set[object] = set()

    def of(self, graph: Graph) -> dict[str, ValueInfoProto]:
        if graph not in self._by_graph:
            proto, declared = graph.proto, {}
            if isinstance(proto, GraphProto) and self._trust != "nothing":
                declared = {info.name: info for info in proto.value_info[:] + proto.output[:]}
            for name, _ in graph.initializers:
                declared.pop(name, None)
            self._by_graph[graph] = declared
        return self._by_graph[graph]

    def assume(self, graph: Graph, name: str) -> Type:
        """The type to go on with where nothing can be inferred, as a runtime would."""
        info = self.of(graph).get(name)
        declared = UNKNOWN if info is None else self._decode(info.type.SerializeToString())
        return declared.with_sizes(self.sizes) if self.holds_shapes else Type(declared.dtype)

    def compare(self, instance: Instance, output: int, info: ValueInfoProto) -> Clash | None:
        inferred = instance.outputs[output]
        if not self.holds_shapes and info.type.tensor_type.elem_type == inferred.dtype:
            return None  # This spares reading a shape that no longer holds.
        declared = self._decode(info.type.SerializeToString())
        if inferred.dtype and declared.dtype and inferred.dtype != declared.dtype:
            code = "declared.dtype"
        elif self.holds_shapes and instance.scope.pass_number == 1 and shapes_conflict(declared, inferred):
            code = "declared.shape"
        else:
            return None
        # One stale declaration usually comes with a trail of others behind it.
        follows = any(wire and (wire[0], code) in self._stale for wire in instance.inputs)
        self._stale.add((instance, code))
        message = f"`{instance.node.output[output]}` is declared as {declared}, but inferred as {inferred}"
        return None if follows else Clash(message, code=code)


def shapes_conflict(a: Type, b: Type) -> bool:
    if a.shape is None or b.shape is None:
        return False
    if len(a.shape) != len(b.shape):
        return True
    for m, n in zip(a.shape, b.shape):  # noqa: SIM110 (a generator would take twice as long)
        if type(m) is int and type(n) is int and m != n:
            return True
    return False
