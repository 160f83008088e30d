"""Our rules for onnxruntime's own operators, with its kernels as the judge."""

import base64
import contextlib

import pytest
from accepted import is_accepted
from expectations import faults, only_fault
from onnx import helper
from onnx_text import inferred, model

from anftrace import Value
from anftrace._support.child import NoAnswer
from anftrace.engines import onnx as engine
from anftrace.engines.onnx.inference.probe import new_child
from anftrace.engines.onnx.ir.types import from_value

Q = "f32[] u8[]"
# Each is an operator with its attributes, its operands (`-` leaves one out), and how many results it has.
VALID = [
    ("Gelu", "f32[2,3]", 1),
    ("QuickGelu", "f32[2,3]", 1),
    ("BiasGelu", "f32[2,3] f32[3]", 1),
    ("FastGelu", "f32[2,3] f32[3]", 1),
    ("SimplifiedLayerNormalization", "f32[2,3,4] f32[4]", 2),
    ("LayerNormalization", "f32[2,3,4] f32[4] f32[4]", 1),
    ("SkipLayerNormalization", "f32[2,3,4] f32[2,3,4] f32[4] f32[4] f32[4]", 4),
    ("SkipLayerNormalization", "f32[3,4] f32[3,4] f32[4]", 1),
    ("SkipSimplifiedLayerNormalization", "f32[2,3,4] f32[3,4] f32[4] f32[4]", 1),
    ("EmbedLayerNormalization", "i32[2,3] i32[2,3] f32[9,4] f32[3,4] f32[3,4] f32[4] f32[4] i32[2,3]", 3),
    ("EmbedLayerNormalization", "i32[2,3] - f32[9,4] f32[3,4] - f32[4] f32[4] - i32[1,3]", 2),
    ("FusedMatMul<transB=1>", "f32[2,3,4] f32[2,5,4]", 1),
    ("FusedMatMul<transA=1, transBatchA=1>", "f32[4,2,3] f32[2,4,5]", 1),
    ('FusedGemm<activation="Relu">', "f32[2,3] f32[3,4] f32[4]", 1),
    ('FusedConv<activation="Relu">', "f32[1,2,5,5] f32[4,2,3,3] f32[4] f32[1,4,3,3]", 1),
    ("MatMulIntegerToFloat", "u8[2,3] u8[3,4] f32[] f32[4] u8[] u8[4] f32[4]", 1),
    ("DynamicQuantizeMatMul", "f32[2,2,3] u8[3,4] f32[4] u8[4] f32[4]", 1),
    ("MatMulNBits<K=32, N=3, bits=4, block_size=16>", "f32[2,32] u8[3,2,8] f32[3,2] u8[3,1] - f32[3]", 1),
    ("MatMulNBits<K=40, N=3, bits=4, block_size=16>", "f32[2,40] u8[3,3,8] f32[9] f32[9]", 1),
    ("QGemm<transB=1>", f"u8[2,3] {Q} u8[4,3] {Q} i32[4] {Q}", 1),
    ("QGemm", f"u8[2,3] {Q} u8[3,4] {Q}", 1),
    ("QLinearAdd", f"u8[2,3] {Q} u8[3] {Q} {Q}", 1),
    ("QLinearMul", f"u8[2,1] {Q} u8[3] {Q} {Q}", 1),
    ("QLinearSigmoid", f"u8[2,3] {Q} {Q}", 1),
    ("QLinearGlobalAveragePool<channels_last=1>", f"u8[2,3,4,5] {Q} {Q}", 1),
    (
        "DynamicQuantizeLSTM<hidden_size=2>",
        "f32[5,3,4] u8[1,4,8] u8[1,2,8] f32[1,16] - f32[1,3,2] f32[1,3,2] - f32[1] u8[1] f32[1] u8[1]",
        3,
    ),
    ("Attention<num_heads=2>", "f32[2,3,4] f32[4,12] f32[12] i32[2,3] - f32[1,2,3,3]", 1),
    ("Attention<num_heads=2>", "f32[2,3,4] f32[4,12] f32[12] i32[2,3,8] f32[2,2,2,5,2]", 2),
    ("Attention<num_heads=2, qkv_hidden_sizes=[4,4,6]>", "f32[2,3,4] f32[4,14] f32[14] i32[2]", 1),
    ("QAttention<num_heads=2>", "u8[2,3,4] u8[4,12] f32[12] f32[] f32[] i32[2,3]", 1),
    ("MultiHeadAttention<num_heads=2>", "f32[2,3,4] f32[2,5,4] f32[2,5,6] f32[14] i32[2,5] f32[2,1,3,5]", 1),
    ("MultiHeadAttention<num_heads=2>", "f32[2,3,4] f32[2,2,5,2] f32[2,2,5,2]", 1),
    (
        "MultiHeadAttention<num_heads=2>",
        "f32[2,3,4] f32[2,3,4] f32[2,3,4] - - - f32[2,2,5,2] f32[2,2,5,2]",
        3,
    ),
]


@pytest.fixture(scope="module")
def judge():
    with contextlib.closing(new_child()) as child:
        yield child


def one_node(call, operands, count):
    names = [f"x{index}" if operand else '""' for index, operand in enumerate(operands)]
    results = ", ".join(f"y{index}" for index in range(count))
    domain = "" if call in ("SimplifiedLayerNormalization", "LayerNormalization") else "com.microsoft."
    text = f"main () => ({results}) {{ {results} = {domain}{call}({', '.join(names)}) }}"
    proto = model(text, 14, ', "com.microsoft" : 1')
    for name, operand in zip(names, operands):
        if operand:
            proto.graph.input.append(
                helper.make_tensor_value_info(name, from_value(operand).dtype, operand.shape)
            )
    return proto


def parsed(operands):
    return [None if text == "-" else Value.parse(text) for text in operands.split()]


def run(judge, proto):
    """The shape of each result, or None if onnxruntime refuses the model."""
    tensors = {info.name: info.type.tensor_type for info in proto.graph.input}
    trial = {
        name: (helper.tensor_dtype_to_np_dtype(t.elem_type).name, [dim.dim_value for dim in t.shape.dim])
        for name, t in tensors.items()
    }
    try:
        answer = judge.ask({"model": base64.b64encode(proto.SerializeToString()).decode(), "trials": [trial]})
    except NoAnswer:
        return None
    return answer["runs"][0].get("shapes") if "runs" in answer else None


def mutants(operands):
    """One operand with a size one up or down, or with an axis more."""
    for index, operand in enumerate(operands):
        if operand:
            shape = operand.shape
            resized = [
                (*shape[:a], size + by, *shape[a + 1 :]) for a, size in enumerate(shape) for by in (1, -1)
            ]
            for changed in [*resized, (2, *shape)]:
                if 0 not in changed:
                    yield [*operands[:index], Value(operand.dtype, changed), *operands[index + 1 :]]


def is_rare(operands):
    """Forms that we leave to the kernel, which can't always tell a fault from a feature that it lacks."""
    return any(o and (len(o.shape) > 3 or (o.dtype == "u8" and len(o.shape) == 1)) for o in operands)


@pytest.mark.parametrize(("call", "operands", "count"), VALID)
def test_verdicts_and_shapes_are_onnxruntimes(judge, call, operands, count):
    assert run(judge, one_node(call, parsed(operands), count))
    disagreements = []
    for changed in [parsed(operands), *mutants(parsed(operands))]:
        proto = one_node(call, changed, count)
        shapes, verdict = run(judge, proto), engine.check(proto).verdict
        if verdict not in (["ok"] if shapes else ["error", "undecided"] if is_rare(changed) else ["error"]):
            disagreements.append((verdict, " ".join(map(str, changed))))
        elif shapes:
            types = inferred(proto)
            assert {name: list(Value.parse(types[name]).shape) for name in shapes} == shapes
    assert not disagreements


@pytest.mark.parametrize(("call", "operands", "count"), VALID)
def test_a_named_size_in_any_place_is_no_fault(call, operands, count):
    operands = parsed(operands)
    for index, operand in enumerate(operands):
        for axis in range(len(operand.shape) if operand else 0):
            named = Value(operand.dtype, (*operand.shape[:axis], "N", *operand.shape[axis + 1 :]))
            proto = one_node(call, [*operands[:index], named, *operands[index + 1 :]], count)
            report = engine.check(proto)
            assert {fault.code for fault in faults(report)} <= {"size.fixed"}
            assert is_accepted(report, {"N": operand.shape[axis]})


def test_symbols_pass_through_and_a_fault_has_blame():
    proto = one_node("Attention<num_heads=2>", parsed("f32[B,S,4] f32[4,12] f32[12] i32[B,S]"), 1)
    assert inferred(proto)["y0"] == "f32[B,S,4]"
    fault = only_fault(engine.check(proto, ["x0=[2,3,4]", "x3=[2,5]"]))
    assert {(origin.operand, origin.axis) for origin in fault.origins} == {(0, 1), (3, 1)}
