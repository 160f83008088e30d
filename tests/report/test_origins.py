"""Following a blamed size back, and the piece of graph that is kept."""

import pytest
import toy
from toy import Function, Op

from anftrace import Origin, Ref, Report, capture

SAME = {0: Origin([(0, 0)])}


def blame(operand, *blamed):
    report = capture(toy.fail([Function("f"), Op("use", "add", None, [operand])], blame=blamed))
    assert Report.from_json(report.to_json()) == report
    return report.diagnostics[0]


def told(lineage):
    return [(step.name, step.effect, step.size) for step in lineage.steps]


def test_steps_are_only_the_nodes_that_did_something(tmp_path):
    left, right = capture(toy.mlp_failure(tmp_path)).diagnostics[0].origins
    assert told(left) == [("w1", "set", 128)]
    assert told(right) == [("T", "moved", 10), ("w2", "set", 10)]


def test_equal_numbers_prove_nothing():
    opaque = Op("custom", "custom", "f32[8]", [Op("x", "input", "f32[8]")])
    assert told(blame(opaque, (0, -1)).origins[0]) == [("custom", "unknown", 8)]


def test_origins_branch():
    inputs = [Op("a", "input", "f32[2]"), Op("b", "input", "f32[3]")]
    joined = Op("cat", "concat", "f32[5]", inputs, origins={0: Origin([(0, 0), (1, 0)], "{0} + {1}")})
    (lineage,) = blame(joined, (0, 0)).origins
    assert told(lineage) == [("cat", "changed", 5), ("a", "set", 2), ("b", "set", 3)]
    assert (lineage.steps[0].formula, lineage.steps[0].sources) == ("2 + 3", (1, 2))


@pytest.mark.parametrize(("facet", "size"), [("dtype", "f32"), ("rank", 2), ("count", 6)])
def test_other_facets_have_no_axis(facet, size):
    (lineage,) = blame(Op("x", "input", "f32[2,3]"), (0, facet)).origins
    assert (lineage.axis, lineage.facet, lineage.size) == (None, facet, size)


def test_a_blamed_ref_becomes_an_operand():
    found = blame(Op("x", "input"), (Ref(Op("branch", "input", "f32[4]")), 0))
    assert [operand.name for operand in found.operands] == ["x", "branch"]
    assert found.origins[0].operand == 1


@pytest.mark.parametrize("blamed", [(5, 0), (0, "colour"), 0])
def test_bad_blame_costs_one_line(blamed):
    found = blame(Op("x", "input"), blamed)
    assert found.origins == ()
    assert found.notes == ("the engine blamed an operand or a facet that doesn't exist",)


def test_a_loop_in_the_graph_ends():
    state = Op("state", "phi", "f32[4]", origins={0: Origin([(0, 0), (1, 0)])})
    state.operands = [Op("x", "input", "f32[4]"), Op("next", "relu", "f32[4]", [state], origins=SAME)]
    assert told(blame(state, (0, 0)).origins[0]) == [("x", "set", 4)]


def test_a_long_chain_is_followed_to_its_end_and_cut_for_the_picture():
    node = Op("x", "input", "f32[4]")
    for number in range(3000):
        node = Op(f"relu{number}", "relu", "f32[4]", [node], origins=SAME)
    found = blame(node, (0, 0))
    assert told(found.origins[0]) == [("x", "set", 4)]
    names = {vertex.node.name for vertex in found.graph.vertices}
    assert {"x", "use"} <= names
    assert len(names) <= 50
    assert len(names) + found.graph.omitted == 3002


def test_networkx_export(tmp_path):
    graph = capture(toy.mlp_failure(tmp_path)).to_networkx()
    assert graph.nodes["matmul"]["role"] == "focus"
    assert str(graph.edges["w2", "T"]["value"]) == "f32[128,10]"
    assert graph.has_edge("matmul#2", "h")
