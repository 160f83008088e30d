"""What the plain and the quantised `Concat` share."""

from collections.abc import Sequence

from anftrace import shapes
from anftrace.engines.onnx.operators.op import Op
from anftrace.shapes import Shape, total


def joined(op: Op, operands: Sequence[int], axis: int) -> Shape:
    ranks = [op.rank(i) for i in operands]
    common = next((rank for rank in ranks if rank is not None), None)
    parts = [op.axes(i, common if rank is None else None) for i, rank in zip(operands, ranks)]
    filled = [part for i, part in zip(operands, parts) if 0 not in (op.type(i).shape or ())]
    if len(filled) == len(parts) or any(len(part) != common for part in parts):
        return shapes.concat(parts, axis)
    # onnxruntime doesn't compare the sizes of an empty operand with the others'.
    shape = shapes.concat(filled or parts[:1], axis)
    with op.tolerated():
        shapes.concat(parts, axis)
    shape[axis] = total([part[axis] for part in parts])
    return shape
