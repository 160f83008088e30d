"""ONNX's rule is not asked where ours is complete. That must change no result."""

import itertools

import pytest
from onnx import defs
from onnx_text import model

from anftrace.engines.onnx.inference import infer
from anftrace.engines.onnx.ir.types import Type
from anftrace.engines.onnx.operators.schema import find_signature

SHAPES = [(), (1,), (3,), ("N",), (2, 3), (3, 1), ("N", 3), (None, 1), (1, "M", 3)]
LISTS = [
    Type(7, (), (1,)),
    Type(7, (2,)),
    *(Type(7, (len(e),), e) for e in [(0,), (-1,), (5,), (1, 1), (3, -1)]),
]
LISTED = {"Expand": 1, "Gather": 1, "Reshape": 1, "Squeeze": 1, "Unsqueeze": 1, "Slice": 3, "Range": 3}
ATTRIBUTES = {"Concat": ["<axis=0>", "<axis=-2>"], "Softmax": ["", "<axis=1>"]}


def operands(name):
    dtype = 9 if name in ("And", "Or", "Not") else 1
    tensors = [Type(dtype, shape) for shape in SHAPES]
    if name in LISTED:
        return itertools.product(*([] if name == "Range" else [tensors]), *[LISTS] * LISTED[name])
    if name == "Where":
        return itertools.product([Type(9, shape) for shape in SHAPES], tensors, tensors)
    return itertools.product(tensors, repeat=min(defs.get_schema(name).max_input, 2))


@pytest.mark.parametrize("name", sorted(infer.COMPLETE))
def test_onnxs_rule_adds_nothing(monkeypatch, name):
    def results():
        inference, signature = infer.Inference(10), find_signature(name, "", 18)
        for attributes, types in itertools.product(ATTRIBUTES.get(name, [""]), operands(name)):
            call = f"{name}{attributes}({', '.join('abcd'[: len(types)])})"
            node = model(f"g () => (y) {{ y = {call} }}").graph.node[0]
            outputs, fault = inference.infer(node, types, signature, {"": 18})
            yield call, types, outputs, str(fault)

    short = list(results())
    monkeypatch.setattr(infer, "COMPLETE", frozenset())
    assert not [(ours, both) for ours, both in zip(short, results()) if ours != both][:2]
