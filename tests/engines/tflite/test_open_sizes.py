"""A size that we made up never takes the blame."""

import numpy as np
import pytest
from expectations import only_fault
from flat import Graph, build, options

from anftrace.engines.tflite import check


def stated(report):
    return [condition.expression for condition in report.accepts.conditions]


def joined(graph, *operands, axis=0):
    return build(
        graph.op("CONCATENATION", *operands, options=options("Concatenation", axis=axis), y="f32[?,?]")
    )


@pytest.mark.parametrize(
    ("declared", "other", "axis", "verdict"),
    [
        ("f32[1,?]", (1, 64), 0, "ok"),
        ("f32[1,?]", (1, 7), 0, "ok"),
        ("f32[?,3]", (5, 7), 1, "ok"),  # A batch of 5 passes.
        ("f32[...]", (1, 7), 0, "undecided"),
        ("f32[?,3]", (1, 7), 0, "error"),
        ("f32[1,?,3]", (1, 1, 7), 1, "error"),
    ],
)
def test_a_fault_counts_only_if_no_choice_mends_it(declared, other, axis, verdict):
    assert check(joined(Graph(x=declared), "x", np.ones(other), axis=axis)).verdict == verdict


def test_a_size_given_for_one_input_is_tried_for_another():
    report = check(joined(Graph(a="f32[1,?]", b="f32[1,?]"), "a", "b"), ["a=[1,7]"])
    assert (report.verdict, stated(report)) == ("ok", ["b_1 == 7"])


@pytest.mark.parametrize(("frames", "verdict"), [(5, "ok"), (500, "ok")])
def test_a_stride_that_makes_every_short_input_alike_proves_no_fault(frames, verdict):
    graph = Graph(x="f32[1,?]").op(
        "STRIDED_SLICE",
        "x",
        [0, 0],
        [0, 0],
        [1, 320],
        options=options("StridedSlice", endMask=3),
        a="f32[1,?]",
    )
    graph.op("TOPK_V2", "a", frames, y="f32[1,?]", places="i32[1,?]")
    assert check(build(graph)).verdict == verdict


def test_a_fault_stands_though_the_larger_choices_never_reach_it():
    graph = Graph(x="f32[1,?,3]").op("SHAPE", "x", options=options("Shape", outType=2), s="i32[3]")
    graph.op("SLICE", np.ones((1, 100, 3)), [0, 0, 0], "s", a="f32[1,?,3]").op(
        "ADD", "a", np.ones(4), y="f32[1,?,4]"
    )
    assert only_fault(check(build(graph))).node.name == "y"


def test_a_size_that_leaves_a_window_no_result_is_neither_chosen_nor_offered():
    valid = {"padding": 1, "strideW": 1, "strideH": 1}
    graph = Graph(x="f32[1,1,?,1]")
    graph.op(
        "CONV_2D", "x", np.ones((1, 1, 5, 1)), [0.0], options=options("Conv2D", **valid), a="f32[1,1,?,1]"
    )
    graph.op(
        "MAX_POOL_2D",
        "a",
        options=options("Pool2D", filterWidth=33, filterHeight=1, **valid),
        y="f32[1,1,?,1]",
    )
    assert stated(check(build(graph))) == ["x_2 >= 37"]
    offered = only_fault(check(build(graph), [[1, 1, 2, 1]])).help
    assert "x=f32[1,1,37,1]" in offered
