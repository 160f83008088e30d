import pytest
from expectations import CASES
from onnx_text import model

from anftrace import to_graphviz
from anftrace.engines import onnx as engine
from anftrace.render.listing import format_listing


@pytest.mark.parametrize("path", sorted((CASES / "onnx").glob("*.onnxtxt")), ids=lambda path: path.stem)
def test_every_case_draws_with_the_verdict_of_its_check(path):
    report = engine.snapshot(path)
    assert report.verdict == engine.check(path).verdict
    assert report.graph.vertices and report.listing
    assert "adapter" not in to_graphviz(report).source


def test_each_call_of_a_function_is_a_cluster():
    report = engine.snapshot(CASES / "onnx/function_second_call.onnxtxt")
    assert [group.title for group in report.graph.groups] == [
        "main(x: f32[2,4], w: f32[4,8])",
        "Residual(a: f32[2,4], skip: f32[2,4])",
        "Residual(a: f32[2,8], skip: f32[2,4])",
    ]


def test_a_node_with_several_outputs():
    proto = model("g (float[N,4] x) => (float[N,2] a) { [halve] a, b = Split<axis=1, num_outputs=2>(x) }")
    report = engine.snapshot(proto, around="b", dims={"N": 3})
    assert [vertex.node.name for vertex in report.graph.vertices if vertex.role == "focus"] == ["halve"]
    assert "a, b: (f32[3,2], f32[3,2]) = Split(x)" in format_listing(report)
