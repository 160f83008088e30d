"""Joining operands 0, 1, ... into one."""

from collections.abc import Sequence

from anftrace.shapes.demands import Clash, same
from anftrace.shapes.rules.axes import axis_in
from anftrace.shapes.sizes import Shape, Size, agreed, total


def concat(shapes: Sequence[Shape], axis: int) -> Shape:
    """Along an axis that they have."""
    columns = _columns(shapes)
    axis = axis_in(axis, len(columns))
    return [
        total(column)
        if index == axis
        else _alike(column, f"can't join along axis {axis}, as sizes differ on axis {index}")
        for index, column in enumerate(columns)
    ]


def stack(shapes: Sequence[Shape], axis: int) -> Shape:
    """Along a new axis."""
    columns = enumerate(_columns(shapes))
    result = [_alike(column, f"can't stack, as sizes differ on axis {index}") for index, column in columns]
    result.insert(axis_in(axis, len(result) + 1), Size(len(shapes)))
    return result


def _columns(shapes: Sequence[Shape]) -> list[tuple[Size, ...]]:
    for operand, shape in enumerate(shapes):
        if len(shape) != len(shapes[0]):
            raise Clash(f"ranks differ: {len(shapes[0])} vs {len(shape)}", (0, "rank"), (operand, "rank"))
    return list(zip(*shapes))


def _alike(column: Sequence[Size], complaint: str) -> Size:
    size = agreed(column)
    best, *others = size.parts if len(column) > 1 else column
    for other in others:
        same(best, other, complaint)
    return size
