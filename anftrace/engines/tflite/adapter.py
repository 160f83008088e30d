"""How reports read a TFLite model, with the shapes that LiteRT gave."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from anftrace import Adapter, Facet, Location, Origin, Ref, Value
from anftrace.engines.tflite.elements import elements
from anftrace.engines.tflite.graph import Graph, Node, Shapes, Tensor
from anftrace.engines.tflite.locations import beyond
from anftrace.engines.tflite.rules import RULES, Op, Rule
from anftrace.engines.tflite.run_time import arguments
from anftrace.shapes import Clash, Shape, Unknown, tensor_origin

Thing = Graph | Node | Tensor
# A rule takes a well-formed node for granted, and a file need not hold one.
_NO_ANSWER = (Unknown, ArithmeticError, LookupError, TypeError, ValueError)


@dataclass(eq=False)
class Context:
    """The context of the hooks: a subgraph, as one node calls it."""

    graph: Graph
    shapes: Shapes
    caller: tuple[Node, Context] | None = None
    bodies: dict[tuple[Node, Graph], Context] = field(default_factory=dict)

    def enter(self, node: Node, callee: Graph, shapes: Shapes | None = None) -> Context:
        return self.bodies.setdefault((node, callee), Context(callee, shapes or self.shapes, (node, self)))

    def shape_of(self, tensor: Tensor) -> tuple[int, ...] | None:
        is_given = tensor.maker is None and tensor not in self.graph.inputs
        return tensor.stored_shape if is_given else self.shapes.get(tensor)

    def value_of(self, tensor: Tensor) -> Value:
        return Value(tensor.declared.dtype, self.shape_of(tensor))

    def ref(self, tensor: Tensor) -> Ref:
        if tensor.maker is None:
            return Ref(tensor, self)
        return Ref(
            tensor.maker, self, output=tensor.maker.outputs.index(tensor), name=tensor.name.split(";")[0]
        )

    @functools.cached_property
    def known(self) -> dict[Tensor, list[Any]]:
        known = {tensor: tensor.elements for tensor in self.graph.tensors if tensor.elements}
        for node in self.graph.nodes:
            for output, tensor in enumerate(node.outputs):
                if tensor.declared.dtype in ("i32", "i64"):
                    with contextlib.suppress(Clash, *_NO_ANSWER):
                        known[tensor] = [s.value for s in elements(Op(node, self.shape_of, known, output))]
        return known

    def size_of(self, tensor: Tensor | None, facet: Facet) -> object:
        shape = (tensor and self.shape_of(tensor)) or ()
        if isinstance(facet, tuple):
            return tensor and self.known[tensor][facet[1]]
        return (
            shape[facet] if isinstance(facet, int) else math.prod(shape) if facet == "count" else len(shape)
        )

    def apply(self, rule: Rule | None, node: Node, output: int = 0) -> Shape | Clash | None:
        try:
            return rule(Op(node, self.shape_of, self.known, output)) if rule and not node.is_custom else None
        except Clash as clash:
            return clash
        except _NO_ANSWER:
            return None


class TfliteAdapter(Adapter):
    def __init__(self, partitions: Mapping[Node, int]) -> None:
        self._partitions = partitions

    def key(self, obj: Thing, ctx: Context) -> Hashable:
        return obj, ctx

    def label(self, obj: Thing, ctx: Context) -> str:
        return obj.name.partition(";")[0]

    def op(self, obj: Thing, ctx: Context) -> str | None:
        if not isinstance(obj, Tensor):
            return obj.op if isinstance(obj, Node) else None
        if obj in ctx.graph.inputs:
            return "parameter" if ctx.caller else "input"
        return "constant" if obj.elements and len(obj.stored_shape) < 2 else "weight"

    def scope(self, obj: Thing, ctx: Context) -> str | None:
        return obj.name.rpartition("/")[0].replace("/", ".") or None if isinstance(obj, Node) else None

    def location(self, obj: Thing, ctx: Context) -> Location | None:
        if not isinstance(obj, Node):
            return None
        return beyond(obj.location, ctx.caller[0].location) if ctx.caller else obj.location

    def value(self, obj: Thing, ctx: Context) -> list[Value | None]:
        tensors = obj.outputs if isinstance(obj, Node) else [obj] if isinstance(obj, Tensor) else []
        return [None if ctx.shape_of(tensor) is None else ctx.value_of(tensor) for tensor in tensors]

    def attributes(self, obj: Thing, ctx: Context) -> dict[str, object]:
        if isinstance(obj, Tensor) and self.op(obj, ctx) == "input":
            axes = [str(axis) for axis, size in enumerate(obj.declared.shape or ()) if size is None]
            return {"dynamic axes": ",".join(axes)} if axes else {}
        if not isinstance(obj, Node):
            return {}
        facts: dict[str, object] = {"node number": obj.index}
        if partition := self._partitions.get(obj):
            return facts | {"delegate": "XNNPACK", "partition": partition}
        return facts | {"delegate": "none"} if partition == 0 else facts

    def operands(self, obj: Thing, ctx: Context) -> list[Ref]:
        if isinstance(obj, Node):
            return [ctx.ref(tensor) for tensor in obj.operands]
        if not (isinstance(obj, Tensor) and ctx.caller and obj in ctx.graph.inputs):
            return []
        # On a later pass of a loop, a parameter may no longer be what the caller gave.
        (node, outer), place = ctx.caller, ctx.graph.inputs.index(obj)
        given = [tensor for tensor in arguments(node)[place : place + 1] if tensor]
        return [outer.ref(tensor) for tensor in given if outer.shape_of(tensor) == ctx.shape_of(obj)]

    def callees(self, obj: Thing, ctx: Context) -> list[Ref]:
        return [Ref(graph, ctx.enter(obj, graph)) for graph in obj.callees] if isinstance(obj, Node) else []

    def parameters(self, obj: Thing, ctx: Context) -> list[Tensor]:
        return obj.inputs if isinstance(obj, Graph) else []

    def nodes(self, obj: Thing, ctx: Context) -> list[Node]:
        return obj.nodes if isinstance(obj, Graph) else []

    def origin(self, ref: Ref, facet: Facet) -> Origin | None:
        node, context = ref.node, ref.ctx
        if isinstance(node, Tensor):
            if facet == "count" or self.op(node, context) == "parameter":
                return None
            return Origin(size=(node.elements or [])[facet[1]]) if isinstance(facet, tuple) else Origin()
        if facet == "dtype":  # Each tensor declares its own.
            return Origin()
        if node.callees:
            return None if facet == "count" else _returned(node, context, ref.output, facet)
        origin = _computed(node, context, ref.output, facet)
        return origin and replace(origin, sources=_by_reference(node, context.ref, origin.sources))


def _by_reference(node: Node, refer: Callable[[Tensor], Any], sources: Any) -> list[tuple[Any, Facet]]:
    return [(refer(tensor), facet) for operand, facet in sources if (tensor := node.inputs[operand])]


def blame(node: Node, clash: Clash) -> list[tuple[int, Facet]]:
    """With the operands numbered as a report lists them, without the absent ones."""
    return [(sum(map(bool, node.inputs[:operand])), facet) for operand, facet in clash.blame]


def _computed(node: Node, context: Context, output: int, facet: Facet) -> Origin | None:
    if isinstance(facet, tuple):
        sizes = context.apply(elements, node, output)
        return tensor_origin(facet, None, sizes, []) if isinstance(sizes, list) else None
    shape = context.apply(RULES.get(node.op), node, output)
    # A rule that disagrees with LiteRT can't say where the size came from.
    if not isinstance(shape, list) or tuple(s.value for s in shape) != context.shape_of(node.outputs[output]):
        return None
    return tensor_origin(facet, shape, None, [context.value_of(t) if t else None for t in node.inputs])


def _returned(node: Node, context: Context, output: int, facet: Facet) -> Origin | None:
    """A result comes from each body that returns its shape."""
    bodies = [context.enter(node, graph) for graph in node.callees[node.op.endswith("WHILE") :]]
    results = [(body, tensor) for body in bodies for tensor in body.graph.outputs[output : output + 1]]
    shape = context.shape_of(node.outputs[output])
    sources = [(body.ref(tensor), facet) for body, tensor in results if body.shape_of(tensor) == shape]
    return Origin(sources) if sources and not isinstance(facet, tuple) else None
