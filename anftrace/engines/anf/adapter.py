"""How reports read the engine's graphs. An object is a graph, a node, or a part of a node's value."""

from __future__ import annotations

from collections.abc import Hashable

from anftrace import Adapter, Facet, Location, Origin, Ref, Value
from anftrace.engines.anf import primitives
from anftrace.engines.anf.context import Context, Portion
from anftrace.engines.anf.ir import Array, Closure, Graph, Node, Record, Route, Special, Use, leaves, to_value
from anftrace.shapes import Clash, Unknown, only_if, tensor_origin

Thing = Graph | Node | Portion
_PACKS = ("tuple", "list", "slice", "closure")


class AnfAdapter(Adapter):
    def key(self, obj: Thing, ctx: Context) -> Hashable:
        return ctx if isinstance(obj, Graph) else (_portion(obj), ctx)

    def label(self, obj: Thing, ctx: Context) -> str:
        if isinstance(obj, Graph):
            return obj.name
        node, path = _portion(obj)
        name = _short(node) if node.name.startswith("%") and node.op != "parameter" else node.name
        return name + "".join(f"[{index}]" for index in path)

    def op(self, obj: Thing, ctx: Context) -> str | None:
        if isinstance(obj, Graph):
            return None
        node = _portion(obj).node
        return "input" if node.op == "parameter" and ctx.caller is None else _short(node)

    def location(self, obj: Thing, ctx: Context) -> Location | None:
        return obj.location if isinstance(obj, Graph) else _portion(obj).node.location

    def value(self, obj: Thing, ctx: Context) -> Value | None:
        if isinstance(obj, Graph) or not (
            (part := _portion(obj)).node.op == "constant" or part.node in ctx.activation.values
        ):
            return None
        return to_value(ctx.activation.value(*part))

    def attributes(self, obj: Thing, ctx: Context) -> dict[str, object]:
        number = ctx.activation.pass_number
        return {"pass": number} if isinstance(obj, Graph) and number else {}

    def parameters(self, obj: Thing, ctx: Context) -> list[Node]:
        return [p for p in obj.parameters if not p.name.startswith("%")] if isinstance(obj, Graph) else []

    def nodes(self, obj: Thing, ctx: Context) -> list[Ref]:
        return [Ref(node, ctx, name=node.name) for node in obj.nodes] if isinstance(obj, Graph) else []

    def callees(self, obj: Thing, ctx: Context) -> list[Ref]:
        invocations = ctx.activation.invocations.get(obj, []) if isinstance(obj, Node) else []
        last = {each.activation.graph: index for index, each in enumerate(invocations)}
        return [Ref(graph, ctx.child(obj, index)) for graph, index in last.items() if isinstance(obj, Node)]

    def operands(self, obj: Thing, ctx: Context) -> list[Ref]:
        if isinstance(obj, Graph):
            return []
        (node, path), activation = _portion(obj), ctx.activation
        if node.op == "parameter":
            argument = ctx.argument(node)
            return [_ref(Use(argument[0].node), argument[0].path + path, argument[1])] if argument else []
        if node in activation.unjoined:
            return _results(node, activation.unjoined[node], ctx)
        uses = [
            u for u in node.inputs[node.op == "call" :] if activation.value(u.node) is not Special.UNBOUND
        ]
        if node.op in (*_PACKS, "if", "loop", "unpack") or node in activation.invocations:
            return [_ref(use, (), ctx) for use in uses]
        return [_ref(use, leaf, ctx) for use in uses for leaf, _ in leaves(activation.value(use.node))]

    def origin(self, ref: Ref, facet: Facet) -> Origin | None:
        (node, path), ctx = _portion(ref.node), ref.ctx
        activation = ctx.activation
        if node.op == "constant":
            value = activation.value(node, path)
            return Origin(
                size=value.number if isinstance(value, Array) and isinstance(facet, tuple) else None
            )
        if passed := _passed_on(node, path, ctx):
            return Origin([(source, facet) for source in passed])
        if node.op in ("parameter", "if", "loop") or isinstance(activation.value(node), Closure):
            return None
        try:
            op, inputs, keywords = activation.primitive(node)
            with only_if(False):  # Its conditions are on record already.
                result = primitives.apply(op, inputs, keywords)
        except (Clash, Unknown):
            return None
        for index in path:
            result = result[index] if isinstance(result, tuple | list) else result
        if not isinstance(result, primitives.Tensor):
            return None
        operands = [leaf for value in inputs for _, leaf in leaves(value)]
        types = [to_value(leaf) for leaf in operands]
        if facet == "dtype":
            is_set = "dtype" in keywords or any(not isinstance(leaf, Array) for leaf in operands[1:2])
            arrays = [i for i, value in enumerate(types) if value.kind == "tensor"]
            kept = [(i, facet) for i in arrays if types[i].dtype == result.dtype]
            return (
                Origin()
                if is_set and not kept
                else Origin(kept)
                if kept
                else Origin([(i, facet) for i in arrays], "promotion")
            )
        return tensor_origin(facet, result.sizes, [result.number] if result.number else None, types)


def _passed_on(node: Node, path: Route, ctx: Context) -> list[Ref]:
    """Where a value comes from, if this node only hands it over."""
    if node in ctx.activation.invocations:
        results = _results(node, path, ctx)
        return results or ([_ref(node.inputs[path[0]], path[1:], ctx)] if node.op == "loop" and path else [])
    if node.op == "assigned":
        return [_ref(node.inputs[0], path, ctx)]
    if node.op in _PACKS and path:
        return [_ref(node.inputs[path[0]], path[1:], ctx)]
    if node.op == "unpack" and isinstance(ctx.activation.value(node.inputs[0].node), Record):
        return [_ref(node.inputs[0], (node.detail[0], *path), ctx)]
    return []


def _results(node: Node, path: Route, ctx: Context) -> list[Ref]:
    contexts = [ctx.child(node, index) for index in ctx.activation.exits.get(node, [0])]
    return [_ref(inner.activation.graph.result, path, inner) for inner in contexts]


def _ref(use: Use, path: Route, ctx: Context) -> Ref:
    while path and use.node.op in _PACKS:  # An item that is written out has a span of its own.
        inner = use.node.inputs[path[0]]
        use, path = (inner if use.name is None else inner._replace(location=None)), path[1:]
    if path:
        return Ref(Portion(use.node, path), ctx)
    return Ref(use.node, ctx, use=use.location, name=use.name or use.node.name)


def _portion(obj: Node | Portion) -> Portion:
    return obj if isinstance(obj, Portion) else Portion(obj)


def _short(node: Node) -> str:
    if node.op == "call":
        return node.inputs[0].name or "call"
    return {".T": "transpose"}.get(node.op) or node.op.rpartition(".")[2].removesuffix("()")
