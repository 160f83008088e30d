"""Each rule's shape must be LiteRT's, or the origin stops at its node."""

import numpy as np
import pytest
from expectations import only_fault
from flat import Graph, build, options

from anftrace.engines.tflite import check

ones = np.ones
STRIDES = {"strideW": 2, "strideH": 2}
RULES = [
    ("CONV_2D", ["x", ones((6, 3, 3, 4)), ones(6)], options("Conv2D", padding=1, **STRIDES), "4"),
    ("DEPTHWISE_CONV_2D", ["x", ones((1, 3, 3, 4)), ones(4)], options("DepthwiseConv2D", **STRIDES), "5"),
    ("MAX_POOL_2D", ["x"], options("Pool2D", padding=1, filterWidth=3, filterHeight=3, **STRIDES), "4"),
    ("FULLY_CONNECTED", ["x", ones((3, 4)), None], options("FullyConnected", keepNumDims=True), "10"),
    ("BATCH_MATMUL", ["x", ones((4, 3))], options("BatchMatMul"), "10"),
    ("CONCATENATION", ["x", "x"], options("Concatenation", axis=1), "20"),
    ("PACK", ["x", "x"], options("Pack", valuesCount=2, axis=2), "10"),
    ("RESHAPE", ["x", [2, -1]], None, "320"),
    ("TRANSPOSE", ["x", [0, 2, 1, 3]], None, "8"),
    ("EXPAND_DIMS", ["x", [1]], None, "1"),
    ("MEAN", ["x", [1]], options("Reducer"), "8"),
    ("PAD", ["x", [[0, 0], [1, 2], [0, 0], [0, 0]]], None, "13"),
    ("SLICE", ["x", [0, 3, 0, 0], [2, -1, 8, 4]], None, "7"),
    ("STRIDED_SLICE", ["x", [0, 1], [2, 0], [1, 2]], options("StridedSlice", endMask=2), "5"),
    ("GATHER", ["x", [0, 0, 1]], options("Gather"), "10"),
    ("GATHER_ND", ["x", [[0], [1], [0]]], None, "10"),
    ("ONE_HOT", [[0, 1], 6, 1.0, 0.0], options("OneHot", axis=-1), "6"),
    (
        "CONV_3D",
        [ones((1, 9, 5, 4, 2)), ones((3, 2, 2, 2, 6))],
        options("Conv3D", padding=1, strideD=2, **STRIDES),
        "4",
    ),
    ("RESIZE_BILINEAR", ["x", [3, 3]], options("ResizeBilinear"), "3"),
    ("DEPTH_TO_SPACE", ["x"], options("DepthToSpace", blockSize=2), "20"),
    ("SPACE_TO_DEPTH", ["x"], options("SpaceToDepth", blockSize=2), "5"),
    ("SPACE_TO_BATCH_ND", ["x", [2, 2], [[1, 1], [0, 0]]], None, "6"),
    ("BATCH_TO_SPACE_ND", ["x", [2, 1], [[1, 0], [0, 0]]], None, "19"),
    ("TILE", ["x", [1, 3, 1, 1]], None, "30"),
    ("BROADCAST_TO", ["x", [3, 2, 10, 8, 4]], None, "2"),
    ("SPLIT", [1, "x"], options("Split", numSplits=1), "10"),
]


@pytest.mark.parametrize(("op", "operands", "settings", "size"), RULES, ids=[rule[0] for rule in RULES])
def test_a_size_is_followed_through(op, operands, settings, size):
    graph = Graph(x="f32[2,10,8,4]").op(op, *operands, options=settings, y="f32[?,?,?,?]")
    graph.op(
        "UNPACK", "y", options=options("Unpack", num=77, axis=1), **{f"z{i}": "f32[1]" for i in range(77)}
    )
    [origin] = only_fault(check(build(graph))).origins
    assert str(origin.size) == size
    assert "unknown" not in [step.effect for step in origin.steps]


def test_a_spectrums_width_is_followed_to_the_input():
    graph = Graph(x="f32[4,?]").op("SHAPE", "x", options=options("Shape", outType=2), s="i32[2]")
    graph.op("MAXIMUM", "s", 2, a="i32[2]").op("MINIMUM", "a", 64, lengths="i32[2]")
    graph.op("RFFT2D", "x", "lengths", z="c64[4,?]").op("COMPLEX_ABS", "z", m="f32[4,?]")
    origin = only_fault(check(build(graph.op("ADD", "m", ones(3), y="f32[4,3]")), [[4, 16]])).origins[0]
    assert (str(origin.size), origin.steps[-1].name) == ("9", "x")
