"""Rules that move, add or drop whole axes."""

from collections.abc import Iterable, Sequence

from anftrace.shapes.demands import Clash, require
from anftrace.shapes.sizes import Shape, Size, show


def axis_in(axis: int, rank: int, operand: int = 0) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise Clash(f"axis {axis} is out of range for rank {rank}", (operand, "rank"))
    return axis % rank


def distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    found = [axis_in(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise Clash(f"axes {show(axes)} name an axis twice")
    return found


def transpose(shape: Shape, order: Sequence[int]) -> Shape:
    if len(order) != len(shape):
        raise Clash(f"permutation {show(order)} doesn't fit rank {len(shape)}", (0, "rank"))
    return [shape[axis] for axis in distinct_axes(order, len(shape))]


def reduce(shape: Shape, axes: Iterable[int], keep: bool) -> Shape:
    gone = {axis_in(axis, len(shape)) for axis in axes}
    return [Size(1) if axis in gone else size for axis, size in enumerate(shape) if keep or axis not in gone]


def squeeze(shape: Shape, axes: Iterable[int]) -> Shape:
    gone = {axis_in(axis, len(shape)) for axis in axes}
    for axis in sorted(gone):
        if (size := shape[axis]).value != 1:
            require(size.equals(1), f"can't squeeze axis {axis}: its size is {size}, not 1", size)
    return reduce(shape, gone, keep=False)


def unsqueeze(shape: Shape, axes: Sequence[int]) -> Shape:
    result = list(shape)
    for axis in sorted(distinct_axes(axes, len(shape) + len(axes))):
        result.insert(axis, Size(1))
    return result
