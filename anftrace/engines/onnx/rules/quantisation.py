"""Quantisation, whose scales and zero points go by tensor, by axis or by block."""

from anftrace import shapes
from anftrace.engines.onnx.operators.op import Op, rule
from anftrace.shapes import Clash, Shape, Size, Unknown, product, same


@rule("QuantizeLinear DequantizeLinear")
def quantise(op: Op) -> Shape:
    x = op.axes(0)
    if op.rank(1) is None:
        return x
    scale, block = op.axes(1), op.attr("block_size", 0)
    if block < 0:
        raise Clash(f"`block_size` can't be {block}", code="node.attribute")
    if len(scale) <= 1 and product(scale).value == 1 and not block:
        op.single(2)
    elif block:
        axis = shapes.axis_in(op.attr("axis", 1), len(x))
        blocks = [*x[:axis], (x[axis] + (block - 1)) // block, *x[axis + 1 :]]
        for operand in (1, 2):
            op.expect(operand, *blocks, meaning=f"one for each block of {block} on axis {axis}")
    elif len(scale) == 1 and scale[0].number is None:
        raise Unknown  # one for the tensor, or one for each element of the axis
    else:
        axis = shapes.axis_in(op.attr("axis", 1), len(x))
        for operand in (1, 2):
            op.expect(operand, x[axis], meaning=f"one for each element of axis {axis}")
    return x


@rule("DynamicQuantizeLinear")
def quantise_dynamically(op: Op) -> tuple[Shape, Shape, Shape]:
    return op.axes(0), [], []


def _per_line(op: Op, operand: int, matrix: Shape, axis: int) -> None:
    """A parameter for a whole matrix, or for each of its rows (axis -2) or columns (axis -1)."""
    if (op.rank(operand) or 0) > 1 and len(matrix) > 1:
        lines = [
            *matrix[:-2],
            *(size if index == axis else Size(1) for index, size in zip((-2, -1), matrix[-2:])),
        ]
        op.expect(operand, *lines, meaning="one for each line of the matrix")
    else:
        op.single_or_each(operand, matrix[axis] if len(matrix) > 1 else Size(1))


@rule("MatMulInteger")
def integer_matmul(op: Op) -> Shape:
    a, b = op.axes(0), op.axes(1)
    shape = shapes.matmul(a, b)
    _per_line(op, 2, a, -2)
    _per_line(op, 3, b, -1)
    return shape


@rule("QLinearMatMul")
def quantised_matmul(op: Op) -> Shape:
    a, b = op.axes(0), op.axes(3)
    shape = shapes.matmul(a, b, (0, 3))
    for scale, matrix, axis in ((1, a, -2), (4, b, -1), (6, shape, -2)):
        _per_line(op, scale, matrix, axis)
        _per_line(op, scale + 1, matrix, axis)
        same(
            product(op.axes(scale)), product(op.axes(scale + 1)), "a scale and its zero point differ in size"
        )
    return shape
