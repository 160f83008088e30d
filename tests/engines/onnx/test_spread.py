"""Followed elements are broadcast as NumPy does it."""

import itertools
import math

import numpy as np
from onnx import TensorProto, helper

from anftrace.engines.onnx.ir.types import Type
from anftrace.engines.onnx.operators.op import Op
from anftrace.engines.onnx.operators.schema import find_signature

SHAPES = [shape for rank in range(4) for shape in itertools.product(range(4), repeat=rank)]


def test_spread_agrees_with_numpy():
    node, signature = helper.make_node("Neg", ["x"], ["y"]), find_signature("Neg", "", 18)
    for shape, target in itertools.product(SHAPES, SHAPES):
        if len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1])):
            elements = tuple(range(math.prod(shape)))
            op = Op(node, [Type(TensorProto.INT64, shape, elements)], signature, {"": 18})
            expected = np.broadcast_to(np.reshape(elements, shape), target).ravel().tolist()
            assert [size.value for size in op.spread(0, target)] == expected
