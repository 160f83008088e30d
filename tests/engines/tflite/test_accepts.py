"""The conditions on open sizes, against LiteRT."""

import itertools
import json
import random

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from expectations import only_fault
from flat import Graph, build, options

from anftrace.engines.tflite import check

IMAGE = "f32[1,?,?,1]"


def add_layer(graph, rng, x, y):
    window, stride = rng.randint(1, 3), rng.randint(1, 2)
    steps = {"padding": rng.randint(0, 1), "strideH": stride, "strideW": stride}
    match rng.choice(["conv", "pool", "pad", "slice", "blocks", "skip"]):
        case "conv":
            settings = options("Conv2D", dilationHFactor=rng.randint(1, 2), **steps)
            graph.op("CONV_2D", x, np.ones((1, window, 2, 1)), [0.0], options=settings, **{y: IMAGE})
        case "pool":
            settings = options("Pool2D", filterHeight=window, filterWidth=2, **steps)
            graph.op("MAX_POOL_2D", x, options=settings, **{y: IMAGE})
        case "pad":
            graph.op("PAD", x, [[0, 0], [window, 0], [0, stride], [0, 0]], **{y: IMAGE})
        case "slice":
            graph.op("SLICE", x, [0, 1, 0, 0], [1, window, -1, 1], **{y: IMAGE})
        case "blocks":
            graph.op("SPACE_TO_DEPTH", x, options=options("SpaceToDepth", blockSize=2), **{y + "_": IMAGE})
            graph.op("DEPTH_TO_SPACE", y + "_", options=options("DepthToSpace", blockSize=2), **{y: IMAGE})
        case "skip":
            graph.op("RESIZE_BILINEAR", x, [6, 4], options=options("ResizeBilinear"), **{y + "_": IMAGE})
            graph.op("ADD", x, y + "_", **{y: IMAGE})


def runs(model, shape):
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    interpreter.resize_tensor_input(0, shape)
    try:
        interpreter.allocate_tensors()
        interpreter.invoke()  # Behind a SLICE of an open shape, the checks wait for the run.
    except RuntimeError:
        return False
    return all(tensor["shape"].all() for tensor in interpreter.get_tensor_details())


def accepts(report):
    return json.loads(report.to_json())["accepts"]


@pytest.mark.parametrize("seed", range(12))
def test_the_conditions_agree_with_litert_on_a_grid(seed):
    rng, graph = random.Random(seed), Graph(x=IMAGE)
    for x, y in itertools.pairwise("xabc"):
        add_layer(graph, rng, x, y)
    model = build(graph)
    found = accepts(check(model))
    assert found["complete"] and all(condition["basis"] == "proved" for condition in found["conditions"])
    for height, width in itertools.product(range(1, 17), range(1, 11)):
        is_stated = all(eval(c["expression"], {"x_1": height, "x_2": width}) for c in found["conditions"])
        assert is_stated == runs(model, [1, height, width, 1]), (height, width, found)


def single(op, *operands, settings=None, **inputs):
    return Graph(**inputs).op(op, *operands, options=settings, y="f32[?]")


def transposed(kernel, **fields):
    settings = options("TransposeConv", strideW=1, **fields)
    return single("TRANSPOSE_CONV", [2, 7, 4, 1], np.ones(kernel), "a", settings=settings, a="f32[?,?,?,2]")


def dense(shape, **fields):
    settings = options("FullyConnected", **fields)
    return single("FULLY_CONNECTED", "a", np.ones((2, 4)), None, settings=settings, a=shape)


def product(a, b, **fields):
    return single("BATCH_MATMUL", "a", "b", settings=options("BatchMatMul", **fields), a=a, b=b)


OPERATORS = {
    "select rows": single("SELECT", "c", "a", "b", c="bool[?]", a="f32[?,2]", b="f32[?,2]"),
    "select elements": single("SELECT", "c", "a", "b", c="bool[?,?]", a="f32[?,2]", b="f32[3,2]"),
    "prelu": single("PRELU", "a", "b", a="f32[?,2]", b="f32[?,?]"),
    "transposed, same": transposed((1, 2, 2, 2), strideH=3),
    "transposed, valid": transposed((1, 3, 2, 2), strideH=2, padding=1),
    "dense": dense("f32[?,?]"),
    "dense, flattening": dense("f32[?,?,?]"),
    "dense, keeping axes": dense("f32[?,?,?]", keepNumDims=True),
    "product": product("f32[?,2,?]", "f32[?,3,2]"),
    "product, transposed": product("f32[?,?]", "f32[2,2,?]", adjX=True, adjY=True),
    "gather": single("GATHER", "a", [0, 2], settings=options("Gather", axis=-2), a="f32[?,?]"),
    "gather in batches": single(
        "GATHER", "a", "b", settings=options("Gather", axis=1, batchDims=1), a="f32[?,?]", b="i32[?,2]"
    ),
}


def runs_with(model, sizes, resolver):
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    for tensor in interpreter.get_input_details():
        shape = [sizes.get(f"{tensor['name']}_{axis}", n) for axis, n in enumerate(tensor["shape"])]
        interpreter.resize_tensor_input(tensor["index"], shape)
    try:
        interpreter.allocate_tensors()
        for tensor in interpreter.get_input_details():
            interpreter.set_tensor(tensor["index"], np.zeros(tensor["shape"], tensor["dtype"]))
        interpreter.invoke()
    except RuntimeError:
        return False
    return True


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operators_conditions_agree_with_litert_on_a_grid(name):
    model = build(OPERATORS[name])
    found = accepts(check(model))
    assert found["complete"] and {condition["basis"] for condition in found["conditions"]} == {"proved"}
    symbols = [size["symbol"] for size in found["sizes"]]
    resolvers = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES, OpResolverType.BUILTIN
    for numbers in itertools.product(range(1, 6), repeat=len(symbols)):
        sizes = dict(zip(symbols, numbers))
        is_stated = all(eval(c["expression"], dict(sizes)) for c in found["conditions"])
        assert is_stated == all(runs_with(model, sizes, resolver) for resolver in resolvers), (sizes, found)


def test_open_sizes_are_named_after_the_signatures_input():
    def pairs(name):
        return Graph(**{name: "f32[?]"}).op("RESHAPE", name, [-1, 2], y="f32[?,2]")

    model = build(pairs("serving_default_x:0"), signatures={"serving_default": 0})
    assert [c.expression for c in check(model).accepts.conditions] == ["x_0 % 2 == 0"]
    assert accepts(check(model))["sizes"][0]["axes"] == [["serving_default_x:0", 0]]
    assert [check(model, dims={"x_0": size}).verdict for size in (3, 4)] == ["error", "ok"]
    both = build(pairs("encode_x:0"), pairs("decode_x:0"), signatures={"encode": 0, "decode": 1})
    assert [size["name"] for size in accepts(check(both))["sizes"]] == ["encode_x_0", "decode_x_0"]


def test_an_axis_that_a_reshape_pins_is_a_warning_that_names_the_constant():
    fault = only_fault(check(build(Graph(x="f32[?,6]").op("RESHAPE", "x", [5, 2, 3], y="f32[5,2,3]"))))
    assert (fault.severity, fault.code, fault.node.name) == ("warning", "size.fixed", "y")
    assert "x_0=5" in fault.message and "tf.shape" in fault.help
    assert "c1" in [origin.steps[-1].name for origin in fault.origins]


def test_positions_into_a_table_bound_a_length_that_the_user_names():
    graph = Graph(x="f32[?]").op("SHAPE", "x", options=options("Shape", outType=2), s="i32[1]")
    graph.op("SQUEEZE", "s", options=options("Squeeze"), n="i32[]").op("RANGE", 0, "n", 1, at="i32[?]")
    report = check(build(graph.op("GATHER", np.ones(16), "at", y="f32[?]")), ["x=[length]"])
    assert [(c.expression, c.basis) for c in report.accepts.conditions] == [("length <= 16", "proved")]
    assert str(report.outputs[0].value) == "f32[length]"


def test_behind_a_branch_the_conditions_are_tried():
    top = Graph(x="f32[?]", c="bool[1]")
    top.op("IF", "c", "x", options=options("If", thenSubgraphIndex=1, elseSubgraphIndex=1), y="f32[?,2]")
    report = check(build(top, Graph("body", a="f32[?]").op("RESHAPE", "a", [-1, 2], b="f32[?,2]")))
    assert [(c.expression, c.basis) for c in report.accepts.conditions] == [("x_0 % 2 == 0", "tried")]


def test_a_model_that_no_size_runs_is_an_error():
    graph = Graph(x="f32[?]").op("RESHAPE", "x", [5], a="f32[5]").op("RESHAPE", "x", [7], b="f32[7]")
    report = check(build(graph.returning("a", "b")))
    assert report.verdict == "error"
    assert [d.code for d in report.diagnostics if d.severity == "error"] == ["size.conflict"]


def test_a_clash_for_every_size_is_an_error_though_few_sizes_reach_it():
    graph = Graph(x="f32[?]").op("RESHAPE", "x", [5], a="f32[5]").op("ADD", "a", np.ones(3), y="f32[3]")
    fault = only_fault(check(build(graph)))
    assert (fault.severity, fault.node.name) == ("error", "y")
