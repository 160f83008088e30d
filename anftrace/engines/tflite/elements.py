"""The elements of the small tensors in which a graph computes sizes."""

from __future__ import annotations

import operator

from anftrace.engines.tflite.rules import Op, slice_keys
from anftrace.shapes import Shape, Size, Unknown, product

_ARITHMETIC = {"ADD": operator.add, "SUB": operator.sub, "MUL": operator.mul, "FLOOR_DIV": operator.floordiv}
_ARITHMETIC["FLOOR_MOD"] = lambda a, b: Size.derived(a.value % b.value, "%", a, b)
_ARITHMETIC["MAXIMUM"] = lambda a, b: max(a, b, key=lambda size: size.value)
_ARITHMETIC["MINIMUM"] = lambda a, b: min(a, b, key=lambda size: size.value)
_MOST = 4096


def elements(op: Op) -> Shape:
    """Those of a node's result, in order. Raises `Unknown`."""
    name = op.node.op
    if name == "SHAPE":
        return op.axes()
    if name in ("CAST", "EXPAND_DIMS", "RESHAPE", "SQUEEZE"):
        return op.elements(0)
    if name == "RANGE" and len(counted := range(*(op.numbers(i)[0] for i in range(3)))) <= _MOST:
        return [*map(Size, counted[:-1]), op.elements(1)[0] - (counted.stop - counted[-1])]
    if name in ("CONCATENATION", "PACK") and (op["axis"] == 0 or len(op.axes()) + (name == "PACK") == 1):
        return [size for operand in range(len(op.node.inputs)) for size in op.elements(operand)][:_MOST]
    if any(len(shape) > 1 for shape in op.each()):
        raise Unknown
    if name == "SLICE":
        [start], [length] = op.numbers(1), op.numbers(2)
        return op.elements(0)[start:][: length if length >= 0 else None]
    if name == "GATHER":
        return [op.elements(0)[index] for index in op.numbers(1)]
    if name == "UNPACK":
        return [op.elements(0)[op.output]]
    if name == "STRIDED_SLICE":
        [key] = slice_keys(op)
        return [op.elements(0)[key.value]] if isinstance(key, Size) else op.elements(0)[key]
    if name == "REDUCE_PROD":
        return [product(op.elements(0))]
    if name in _ARITHMETIC:
        a, b = op.elements(0), op.elements(1)
        return list(
            map(_ARITHMETIC[name], a * len(b) if len(a) == 1 else a, b * len(a) if len(b) == 1 else b)
        )
    raise Unknown
