"""The elements of the small tensors in which a graph computes sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable

from anftrace.engines.tflite.rules.indexing import slice_keys
from anftrace.engines.tflite.rules.table import Op, number
from anftrace.shapes import Shape, Size, Unknown, product

_MOST = 4096


def _extreme(choose: Callable[[Size, Size], Size]) -> Callable[[Size, Size], Size]:
    """Where one side is the answer, the other has no part in its origin."""

    def chosen(a: Size, b: Size) -> Size:
        result = choose(a, b)
        return next((size for size in (a, b) if size.value == result.value), result)

    return chosen


_ARITHMETIC: dict[str, Callable[[Size, Size], Size]] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "FLOOR_DIV": operator.floordiv,
    "FLOOR_MOD": operator.mod,
    "MAXIMUM": _extreme(Size.max),
    "MINIMUM": _extreme(Size.min),
}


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
        return [op.elements(0)[number(key)]] if isinstance(key, Size) else op.elements(0)[key]
    if name == "REDUCE_PROD":
        return [product(op.elements(0))]
    if name in _ARITHMETIC:
        a, b = op.elements(0), op.elements(1)
        return list(
            map(_ARITHMETIC[name], a * len(b) if len(a) == 1 else a, b * len(a) if len(b) == 1 else b)
        )
    raise Unknown
