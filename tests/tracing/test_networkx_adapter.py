import subprocess
import sys

import networkx
import pytest

import anftrace
from anftrace import Location, NetworkxAdapter, Origin, Ref, Tracer, Value


def model(kind=networkx.DiGraph):
    graph = kind(name="net")
    graph.add_node((0, 1), label="product", op="matmul", cost=3)
    graph.add_node("x", op="input", dtype="float32", shape=(32, 128))
    graph.add_node("w", op="weight", value=Value("f32", [128, 10]))
    graph.add_node(7, op="transpose", value="f32[10,128]", scope="head", origin={0: Origin([(Ref("w"), 1)])})
    graph.nodes[7]["location"] = Location("net.py", 3, text="w.T")
    graph.add_edges_from([("w", 7), ("x", (0, 1)), (7, (0, 1))])
    return graph


@pytest.mark.parametrize("kind", [networkx.DiGraph, networkx.MultiDiGraph])
@pytest.mark.parametrize("as_ctx", [False, True])
def test_a_failure_needs_no_adapter_code(kind, as_ctx):
    graph = model(kind)
    tracer, ctx = (Tracer(NetworkxAdapter()), graph) if as_ctx else (Tracer(NetworkxAdapter(graph)), None)
    with (
        pytest.raises(TypeError) as raised,
        tracer.enter_evaluator(graph, ctx),
        tracer.enter_node((0, 1), ctx),
    ):
        raise anftrace.annotate(TypeError("128 vs 10"), blame=[(0, 1), (1, 0)])
    report = anftrace.capture(raised.value)
    [found] = report.diagnostics
    assert (str(found.stack[0]), found.node.attributes, found.notes) == (
        "net(x: f32[32,128])",
        {"cost": 3},
        (),
    )
    assert [(s.node.name, s.depth) for s in found.listing[0].statements][-2:] == [("7", None), ("product", 0)]
    assert "10 is axis 1 of weight `w`, moved to axis 0 here" in anftrace.format_text(report)
    edges = {("w", "7"), ("x", "product"), ("7", "product")}
    assert set(report.to_networkx().edges) == edges
    assert set(anftrace.snapshot(tracer, [(0, 1)], ctx, evaluator=graph).to_networkx().edges) == edges


def test_edges_may_give_their_order_and_output():
    graph = networkx.MultiDiGraph()
    graph.add_node("split", value=["f32[1]", "f32[2]"])
    graph.add_edge("split", "join", index=1)
    graph.add_edge("split", "join", index=0, output=1)
    with Tracer(NetworkxAdapter(graph)).enter_node("join"):
        [found] = anftrace.capture().diagnostics
    assert [str(operand.value) for operand in found.operands] == ["f32[2]", "f32[1]"]


def test_an_exported_report_can_be_read_again():
    exported = anftrace.snapshot(Tracer(NetworkxAdapter(model())), [(0, 1)]).to_networkx()
    again = anftrace.snapshot(Tracer(NetworkxAdapter(exported)), "product").to_networkx()
    assert dict(again.nodes(data="value")) == dict(exported.nodes(data="value"))


def test_no_graph_says_what_to_do():
    assert "give NetworkxAdapter a DiGraph" in anftrace.snapshot(Tracer(NetworkxAdapter()), "x").graph.caption


def test_importing_anftrace_leaves_networkx_alone():
    code = "import sys, anftrace; sys.exit('networkx' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_blamed_axis_of_which_nothing_is_known_gets_no_story():
    tracer = anftrace.Tracer(anftrace.NetworkxAdapter(graph := networkx.DiGraph([("x", "y")])))
    with pytest.raises(ValueError) as caught, tracer.enter_evaluator(graph), tracer.enter_node("y"):
        raise anftrace.annotate(ValueError("too long"), blame=[(0, 1)])
    text = anftrace.format_text(anftrace.capture(caught.value))
    assert "axis 1" in text and "note:" not in text and "is ?" not in text
