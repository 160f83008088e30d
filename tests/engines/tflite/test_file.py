"""Models that LiteRT refuses as a whole, and the rarer parts of the file format."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from expectations import only_fault
from flat import Graph, build, options, pack

from anftrace import InputError
from anftrace.cli import main
from anftrace.engines.tflite import check, snapshot

unpack = schema.ModelT.InitFromPackedBuf
ADD = options("Add")


def edited(part, **fields):
    graph = Graph(x="f32[2,3]").op("RELU", "x", a="f32[2,3]")
    model = unpack(build(graph.op("ADD", "a", np.ones(3), options=ADD, y="f32[2,3]")))
    [top] = model.subgraphs
    parts = {
        "model": model,
        "code": model.operatorCodes[1],
        "node": top.operators[1],
        "a": top.tensors[1],
        "c2": top.tensors[2],
        "buffer": model.buffers[1],
    }
    vars(parts[part]).update(fields)
    return pack(model)


@pytest.mark.parametrize(
    ("part", "fields", "culprit", "words"),
    [
        ("code", {"version": 99}, "y", "no kernel for version 99 of ADD"),
        ("code", {"builtinCode": 400}, "y", "no operator with the code 400"),
        ("code", {"builtinCode": schema.BuiltinOperator.STABLEHLO_SORT}, "y", "of STABLEHLO_SORT"),
        ("node", {"outputs": [1]}, "a", "both an operand and a result of this ADD"),
        ("node", {"inputs": [1, 99]}, "main", "Invalid tensor index 99"),
        ("node", {"opcodeIndex": 9}, "main", "opcode_index 9"),
        ("a", {"type": 99}, "a", "doesn't know the dtype of `a`"),
        ("a", {"quantization": schema.QuantizationParametersT(None, None, [1, 2], [0])}, "a", "zero_point"),
        ("c2", {"isVariable": True}, "c2", "variable tensor with buffer"),
        ("c2", {"buffer": 9}, "c2", "out of range buffer"),
        ("c2", {"buffer": 0}, "y", "lacks data"),
        ("buffer", {"data": [0] * 7}, "c2", "required_bytes"),
        ("buffer", {"data": None, "offset": 9999, "size": 12}, "main", "out of range offset"),
        ("model", {"version": 2}, "main", "schema version 2"),
        ("model", {"subgraphs": []}, "main", "No subgraph"),
    ],
)
def test_what_litert_refuses_for_certain_is_an_error(part, fields, culprit, words):
    model = edited(part, **fields)
    with pytest.raises((ValueError, RuntimeError)):
        interpreter = Interpreter(model_content=model)
        interpreter.allocate_tensors()
        interpreter.invoke()
    fault = only_fault(check(model))
    assert (fault.severity, fault.node.name) == ("error", culprit)
    assert words in " ".join([fault.message, *fault.notes])


def test_a_refused_model_exits_with_1_and_a_file_that_is_no_model_with_2(tmp_path):
    path, model = tmp_path / "m.tflite", edited("code", version=99)
    for content, code in ((model, 1), (model[:100], 2), (b"no model at all", 2)):
        path.write_bytes(content)
        assert main(["check", str(path)]) == code
    assert snapshot(model).verdict == "error"


def test_a_file_that_we_can_read_and_litert_finds_damaged_is_no_model():
    with pytest.raises(InputError, match="Flatbuffer"):
        check(edited("model", description="abc").replace(b"abc\0", b"abcd"))


def test_a_shared_tensor_is_found_in_a_branch_and_behind_a_custom_operator():
    top = Graph(x="f32[2]", c="bool[1]")
    top.op("IF", "c", "x", options=options("If", thenSubgraphIndex=1, elseSubgraphIndex=1), y="f32[2]")
    body = Graph("body", v="f32[2]").op("ADD", "v", "v", options=ADD, v="f32[2]")
    behind = Graph(x="f32[2]").op("Mine", "x", v="f32[2]").op("ADD", "v", "x", options=ADD, v="f32[2]")
    for model in (build(top, body), build(behind)):
        fault = only_fault(check(model))
        assert (fault.code, fault.node.op) == ("graph.shared_tensor", "ADD")


def test_a_complaint_that_quotes_memory_size_is_not_taken_for_a_lack_of_memory():
    graph = Graph(x="f32[1,4]", state="f32[1,9]")
    weights = np.ones((6, 4)), np.ones((6, 7)), np.ones(6)
    fault = only_fault(
        check(build(graph.op("SVDF", "x", *weights, "state", options=options("SVDF", rank=1), y="f32[1,6]")))
    )
    assert (fault.severity, fault.node.op) == ("error", "SVDF") and "memory_size" in fault.message


def test_a_constant_after_the_flatbuffer_is_read():
    inside = build(Graph(x="f32[?,64]").op("RESHAPE", "x", [1, 64], y="f32[1,64]"))
    model = unpack(inside)
    data = model.buffers[1].data.tobytes()
    model.buffers[1] = schema.BufferT(None, 1024, len(data))
    fault, expected = (only_fault(check(m, [[67, 64]])) for m in (pack(model).ljust(1024) + data, inside))
    assert fault.code == "shape.reshape" and "x=f32[1,64]" in fault.help
    assert (fault.message, fault.origins) == (expected.message, expected.origins)


@pytest.mark.parametrize(("length", "branch"), [(4, "six"), (6, "four")])
def test_a_fault_in_a_branch_of_a_case_is_followed_to_the_input(length, branch):
    top, case = Graph(i="i32[]", x="f32[?]"), options("StablehloCase", branchSubgraphIndices=[1, 2])
    top.op("STABLEHLO_CASE", "i", "x", options=case, y="f32[?]")
    four, six = (
        Graph(name, v="f32[?]").op("RESHAPE", "v", [size], **{name: f"f32[{size}]"})
        for name, size in (("four", 4), ("six", 6))
    )
    fault = only_fault(check(build(top, four, six), {"x": [length]}))
    assert (fault.code, fault.node.name) == ("shape.reshape", branch)
    assert "x" in [origin.steps[-1].name for origin in fault.origins]


def test_a_fault_in_a_composite_is_found_in_its_decomposition():
    composite = options("StableHLOComposite", name="mine", decompositionSubgraphIndex=1)
    composite.compositeAttributes = [0]
    top = Graph(x="f32[?]").op("STABLEHLO_COMPOSITE", "x", options=composite, y="f32[4]")
    model = build(top, Graph("body", v="f32[?]").op("RESHAPE", "v", [4], w="f32[4]"))
    assert check(model, [[4]]).verdict == "ok"
    assert only_fault(check(model, [[5]])).node.name == "w"


def test_what_a_scatter_writes_is_data():
    scatter = options("StablehloScatter", updateComputationSubgraphIndex=1, indexVectorDim=1)
    vars(scatter).update(updateWindowDims=[], insertedWindowDims=[0], scatterDimsToOperandDims=[0])
    top = Graph(n="i32[1]").op("STABLEHLO_SCATTER", [1], [[0]], "n", options=scatter, shape="i32[1]")
    body = Graph("body", old="i32[]", new="i32[]").returning("new")
    report = check(build(top.op("FILL", "shape", 1.0, y="f32[?]"), body))
    assert "undecided.size" in [diagnostic.code for diagnostic in report.diagnostics]
