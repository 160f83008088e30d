"""ONNX's rule is not asked where ours is complete. That must change no result."""

import itertools

import pytest
from onnx import defs
from onnx_text import model

from anftrace.engines.onnx.inference import infer
from anftrace.engines.onnx.ir.types import Type
from anftrace.engines.onnx.operators.schema import find_signature
from anftrace.shapes import Expression

M, N = map(Expression.named, "MN")
SHAPES = [None, (), (1,), (3,), (N,), (2, 3), (3, 1), (N, 3), (None, 1), (1, M, 3)]
LISTS = [
    Type(7, (), (1,)),
    Type(7, (2,)),
    *(Type(7, (len(e),), e) for e in [(0,), (-1,), (5,), (1, 1), (3, -1)]),
]
LISTED = {"Expand": 1, "Gather": 1, "Reshape": 1, "Squeeze": 1, "Unsqueeze": 1, "Slice": 3, "Range": 3}
ATTRIBUTES = {
    "Cast": [f"<to={number}>" for number in (-1, 0, 1, 7, 8, 14, 99)],
    "Concat": ["<axis=0>", "<axis=-2>"],
    "GatherElements": ["", "<axis=1>", "<axis=-3>"],
    "GatherND": ["", "<batch_dims=1>", "<batch_dims=-1>"],
    "Gemm": ["", "<transA=1>", "<transB=1>", "<transA=2>"],
    "LayerNormalization": ["", "<axis=1>", "<axis=-3>", "<stash_type=7>"],
    "Softmax": ["", "<axis=1>"],
    "Transpose": ["", *(f"<perm: ints=[{p}]>" for p in ("", "0", "1,0", "0,0", "-1,0", "2,0", "2,0,1"))],
}


def operands(name):
    dtype = 9 if name in ("And", "Or", "Not") else 1
    tensors = [Type(dtype, shape) for shape in SHAPES]
    if name in LISTED:
        return itertools.product(*([] if name == "Range" else [tensors]), *[LISTS] * LISTED[name])
    if name in ("GatherElements", "GatherND"):
        return itertools.product(tensors, [*LISTS, *(Type(7, shape) for shape in SHAPES)])
    if name == "Where":
        return itertools.product([Type(9, shape) for shape in SHAPES], tensors, tensors)
    return itertools.product(tensors, repeat=min(defs.get_schema(name).max_input, 2))


@pytest.mark.parametrize("name", sorted(infer.COMPLETE))
def test_onnxs_rule_adds_nothing(monkeypatch, name):
    opset = 20 if name == "Gelu" else 18

    def results():
        inference, signature = infer.Inference(10), find_signature(name, "", opset)
        for attributes, types in itertools.product(ATTRIBUTES.get(name, [""]), operands(name)):
            call = f"{name}{attributes}({', '.join('abcd'[: len(types)])})"
            node = model(f"g () => (y) {{ y = {call} }}").graph.node[0]
            outputs, fault = inference.infer(node, types, signature, {"": opset})
            yield call, types, outputs, str(fault)

    short = list(results())
    monkeypatch.setattr(infer, "COMPLETE", frozenset())
    assert not [(ours, both) for ours, both in zip(short, results()) if ours != both][:2]
