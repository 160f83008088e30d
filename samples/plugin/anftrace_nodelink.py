"""An anftrace engine for a networkx graph that was saved with `json.dump(networkx.node_link_data(graph))`.

Each node has an `op`. An "input" or a "weight" also has a `shape`, and a `dtype` unless that is f32.
Edges run from producer to user. Where their order matters, each has an `index`.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import networkx

from anftrace import Collector, Facet, InputError, NetworkxAdapter, Origin, Ref, Tracer, Value, shapes
from anftrace.checking import Engine, Job, Run
from anftrace.shapes import Clash, Dim, RuleSet, Shape, Size

Data = dict[str, Any]  # a node's
ADAPTER = NetworkxAdapter()
TRACER = Tracer(ADAPTER, name="nodelink")
RULES: RuleSet[Shape] = RuleSet()  # Each takes the node's data, and then the shapes of its operands.

RULES.register("relu tanh softmax")(lambda data, x: x)
RULES.register("add mul")(lambda data, a, b: shapes.broadcast(a, b))
RULES.register("matmul")(lambda data, a, b: shapes.matmul(a, b))
RULES.register("transpose")(lambda data, x: shapes.transpose(x, data["order"]))
RULES.register("concat")(lambda data, *parts: shapes.concat(parts, data["axis"]))
RULES.register("reshape")(lambda data, x: shapes.reshape(x, [Size(int(size)) for size in data["to"]]))


@RULES.register("glu")
def gated(data: Data, x: Shape) -> Shape:
    """One half of the last axis gates the other."""
    last = shapes.axis_in(-1, len(x))
    return [*x[:last], shapes.divisible(x[last], 2, "the last axis can't be halved")]


class GraphJob(Job):
    def __init__(self, graph: "networkx.DiGraph[Any]") -> None:
        self.graph = graph
        self.leaves = {
            node: Value(data.get("dtype", "f32"), data["shape"])
            for node, data in graph.nodes(data=True)
            if data["op"] in ("input", "weight")
        }
        self.declared = {str(n): v for n, v in self.leaves.items() if graph.nodes[n]["op"] == "input"}

    def run(self, inputs: Mapping[str, Value], collector: Collector) -> Run:
        graph = self.graph.copy()  # Results are kept in the nodes, and no run may see another's.
        values = {node: inputs.get(str(node), value) for node, value in self.leaves.items()}
        names = shapes.read_names(d for v in values.values() for d in v.shape or () if isinstance(d, str))
        known: dict[Any, list[Dim]] = {}  # each node's shape, in which a name is an expression
        for node, value in values.items():
            graph.nodes[node]["value"] = value
            if value.shape is not None:
                known[node] = [names[dim] if isinstance(dim, str) else dim for dim in value.shape]
            else:
                collector.add(f"the shape of `{node}` is unknown", severity="note", code="undecided.shape")
        with TRACER.enter_evaluator(graph):
            for node in (ref.node for ref in ADAPTER.nodes(graph, None) if ref.node not in values):
                with TRACER.enter_node(node, graph):
                    try:
                        infer(graph, node, known, collector)
                    except Clash as clash:
                        collector.add(str(clash), code=clash.code, blame=clash.blame)
        outputs = {str(node): Ref(node, graph) for node, users in graph.out_degree() if not users}
        return Run(TRACER, outputs, graph)


def infer(
    graph: "networkx.DiGraph[Any]", node: Any, known: dict[Any, list[Dim]], collector: Collector
) -> None:
    data, operands = graph.nodes[node], [ref.node for ref in ADAPTER.operands(node, graph)]
    if not all(operand in known for operand in operands):
        return  # What went wrong before it has been said.
    values = [graph.nodes[operand]["value"] for operand in operands]
    try:
        shape = RULES.apply(data["op"], data, *(shapes.axes_of(i, known[n]) for i, n in enumerate(operands)))
    except (TypeError, ValueError, LookupError) as error:
        raise InputError(f"`{node}` has the wrong operands or data for a {data['op']}: {error!r}") from None
    if shape is None:
        collector.add(f"no rule decides this `{data['op']}`", severity="note", code="undecided.op")
        return
    for index, value in enumerate(values):
        if value.dtype != values[0].dtype:
            message = f"dtypes differ: {values[0].dtype} vs {value.dtype}"
            raise Clash(message, (0, "dtype"), (index, "dtype"), code="dtype.mismatch")

    def origin(facet: Facet) -> Origin | None:
        return (
            Origin([(0, "dtype")]) if facet == "dtype" else shapes.tensor_origin(facet, shape, None, values)
        )

    known[node] = [size.value for size in shape]
    data.update(value=Value(values[0].dtype, known[node]), origin=origin)


class NodeLinkEngine(Engine):
    name = "nodelink"
    suffixes = (".json",)

    def open(self, target: str | Path) -> Job:
        try:
            saved = json.loads(Path(target).read_bytes())
            # Older versions of networkx call the edges "links".
            graph = networkx.node_link_graph(saved, edges="links" if "links" in saved else "edges")
            if not isinstance(graph, networkx.DiGraph) or not networkx.is_directed_acyclic_graph(graph):
                raise ValueError("it must be directed, and have no cycle")
            return GraphJob(graph)
        except OSError as error:
            raise InputError(f"can't read {target}: {error.strerror}") from None
        except KeyError as error:
            raise InputError(f"{target} is not a node-link graph: the key {error} is missing") from None
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{target} is not a node-link graph: {error}") from None


ENGINE = NodeLinkEngine()
