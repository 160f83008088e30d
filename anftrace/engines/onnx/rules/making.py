"""Operators that turn shapes into values, and values into shapes."""

import math

from onnx import TensorProto

from anftrace.engines._shared.sizes import Clash, Shape, Size, derived, product, same
from anftrace.engines.onnx.op import Known, Op, rule
from anftrace.engines.onnx.types import from_tensor, is_small


def single(op: Op, operand: int) -> Size:
    """The one element of an operand that must be a scalar, or a list of one."""
    if op.rank(operand):
        same(op.axes(operand, 1)[0], 1, f"{op.label(operand)} must be a single value")
    return (op.followed(operand) or [Size(None, (operand, ("element", 0)))])[0]


@rule("Shape")
def shape(op: Op) -> Known:
    sizes = op.axes(0)[op.attr("start", 0) : op.attr("end")]
    return Known([Size(len(sizes))], sizes)


@rule("Size")
def size(op: Op) -> Known:
    return Known([], [product(op.axes(0))])


@rule("ConstantOfShape")
def constant_of_shape(op: Op) -> Known:
    op.axes(0, 1)
    sizes = op.elements(0)
    if negative := [size for size in sizes if (size.number or 0) < 0]:
        raise Clash(f"a size can't be {negative[0]}", negative[0])
    fill = op.attr("value", TensorProto(data_type=TensorProto.FLOAT, dims=[1], float_data=[0]))
    if list(fill.dims) != [1]:
        raise Clash(f"`value` must have shape [1], not {list(fill.dims)}", code="node.attribute")
    dims = tuple(size.value for size in sizes)
    elements = from_tensor(fill).elements if is_small(fill.data_type, dims) else None
    return Known(sizes, [Size(elements[0])] * math.prod(dims) if elements else None)


@rule("Range")
def range_(op: Op) -> Known | Shape:
    start, limit, step = (single(op, operand) for operand in range(3))
    if step.value == 0:
        raise Clash("a range's step can't be 0", step)
    if start.value == 0 and step.value == 1 and "-" not in str(limit) and not isinstance(limit.value, float):
        length = limit
    elif all(isinstance(s.value, int | float) and math.isfinite(s.value) for s in (start, limit, step)):
        length = derived(
            max(math.ceil((limit.value - start.value) / step.value), 0), "range", start, limit, step
        )
    else:
        length = derived(None, "range", start, limit, step)
    if start.number is None or step.number is None or not is_small(op.type(0).dtype, (length.value,)):
        return [length]
    return Known([length], [start + step * index for index in range(length.value)])
