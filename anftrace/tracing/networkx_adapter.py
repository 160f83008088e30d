"""A ready-made adapter for graphs held in networkx."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from anftrace.info.location import Location
from anftrace.info.text import describe
from anftrace.info.value import Value
from anftrace.tracing.adapter import Adapter, Facet, Origin, Ref

if TYPE_CHECKING:
    import networkx

_KNOWN = {"op", "label", "name", "scope", "location", "value", "dtype", "shape", "origin", "attributes"}


class NetworkxAdapter(Adapter):
    """For an engine that enters the node keys of a `DiGraph` or `MultiDiGraph`, edges from producer to user.

    The graph is the `ctx` of each node, or else the one given here. Node data are read by key: `op`,
    `label` or `name`, `scope`, `location` (a `Location`), `value` (a `Value` or its text, or a list of
    them) or `dtype` and `shape`, and `origin` (an `Origin` by facet, as a dict or a function). Other data
    become attributes. Operands come in the order of their edges, unless those have an `index`; an edge's
    `output` picks one of several results.
    """

    def __init__(self, graph: networkx.DiGraph[Any] | None = None) -> None:
        self._graph = graph

    def _graph_of(self, obj: Any, ctx: Any) -> Any:
        for candidate in (obj, ctx, self._graph):
            if _is_graph(candidate):
                return candidate
        raise TypeError("give NetworkxAdapter a DiGraph, or pass that as the ctx")

    def _data(self, obj: Any, ctx: Any) -> Mapping[str, Any]:
        graph = self._graph_of(obj, ctx)
        data: Mapping[str, Any] = graph.graph if obj is graph else graph.nodes[obj] if obj in graph else {}
        return data

    def key(self, obj: Any, ctx: Any, /) -> Hashable:
        return id(self._graph_of(obj, ctx)), obj

    def label(self, obj: Any, ctx: Any, /) -> str:
        data = self._data(obj, ctx)
        return str(data.get("label") or data.get("name") or ("graph" if _is_graph(obj) else describe(obj)))

    def op(self, obj: Any, ctx: Any, /) -> str | None:
        op = self._data(obj, ctx).get("op")
        return None if op is None else describe(op)

    def scope(self, obj: Any, ctx: Any, /) -> str | None:
        return self._data(obj, ctx).get("scope")

    def location(self, obj: Any, ctx: Any, /) -> Location | None:
        return self._data(obj, ctx).get("location")

    def value(self, obj: Any, ctx: Any, /) -> Value | list[Value | None] | None:
        data = self._data(obj, ctx)
        value, dtype, shape = map(data.get, ("value", "dtype", "shape"))
        if isinstance(value, list) and any(isinstance(item, str | Value) for item in value):
            return [Value.parse(item) if isinstance(item, str) else item for item in value]
        if isinstance(value, str | Value):
            return Value.parse(value) if isinstance(value, str) else value
        if dtype is not None or shape is not None:
            return Value("?" if dtype is None else describe(dtype), shape)
        return None if value is None else Value.opaque(describe(value))

    def attributes(self, obj: Any, ctx: Any, /) -> Mapping[str, object]:
        data = self._data(obj, ctx)
        return {
            **{key: fact for key, fact in data.items() if key not in _KNOWN},
            **data.get("attributes", {}),
        }

    def operands(self, obj: Any, ctx: Any, /) -> list[Ref]:
        graph = self._graph_of(obj, ctx)
        edges = list(graph.in_edges([obj], data=True))
        if all("index" in data for _, _, data in edges):
            edges.sort(key=lambda edge: edge[2]["index"])
        return [Ref(source, graph, output=data.get("output", 0)) for source, _, data in edges]

    def parameters(self, obj: Any, ctx: Any, /) -> list[Ref]:
        graph = self._graph_of(obj, ctx)
        return [Ref(node, graph) for node, op in graph.nodes(data="op") if op in ("input", "parameter")]

    def nodes(self, obj: Any, ctx: Any, /) -> list[Ref]:
        """In the order they were added, but with producers first wherever no cycle prevents it."""
        graph = self._graph_of(obj, ctx)
        entered, ordered = set(), []
        pending = [(node, False) for node in reversed(list(graph))]
        while pending:
            node, is_done = pending.pop()
            if is_done:
                ordered.append(node)
            elif node not in entered:
                entered.add(node)
                pending += [(node, True), *((source, False) for source in reversed(list(graph.pred[node])))]
        parameters = {ref.node for ref in self.parameters(obj, ctx)}
        return [Ref(node, graph) for node in ordered if node not in parameters]

    def origin(self, ref: Ref, facet: Facet, /) -> Origin | None:
        known = self._data(ref.node, ref.ctx).get("origin", {})
        origin: Origin | None = known(facet) if callable(known) else known.get(facet)
        if origin is None:
            return None
        # A `Ref` in a node's data need not repeat the graph that it is in.
        sources = [
            (replace(source, ctx=ref.ctx) if isinstance(source, Ref) and source.ctx is None else source, part)
            for source, part in origin.sources
        ]
        return replace(origin, sources=sources)


def _is_graph(obj: object) -> bool:
    return hasattr(obj, "in_edges") and hasattr(obj, "pred")
