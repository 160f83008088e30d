"""Operators that pick or store a part of a tensor."""

from __future__ import annotations

from typing import Any, NamedTuple

from anftrace import Value, shapes
from anftrace.engines.torch.ir.graph import Node
from anftrace.engines.torch.ir.integers import INTEGERS, size_of
from anftrace.engines.torch.rules.layout import drop_axis
from anftrace.engines.torch.rules.table import Tensor, lengths, rule, sizes
from anftrace.shapes import (
    Clash,
    Conditions,
    Shape,
    Size,
    Unknown,
    at_least,
    axes_of,
    axis_in,
    indexed,
    product,
    require,
    same,
)


@rule("select")
def select(input: Tensor, dim: int, index: int) -> Shape:
    shapes.check_index(sizes(index)[0], input.axes[axis_in(dim, len(input.axes))])
    return drop_axis(input, dim)


@rule("slice")
def slice_axis(input: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Shape:
    x = input.axes
    bounds = _basic(slice(start, None if type(end) is int and end >= 2**62 else end, step))
    x[dim] = shapes.sliced(x[dim], bounds.start, bounds.stop, bounds.step)
    return x


@rule("narrow")
def narrow(input: Tensor, dim: int, start: int, length: int) -> Shape:
    x, (first, count) = input.axes, sizes(start, length)
    if first.number is not None and first.number < 0:
        first = x[dim] + first
    at_least(first, 0, "the part starts before the axis")
    at_least(x[dim], first + count, "the axis ends before the part does")
    x[dim] = count
    return lengths(x)


@rule("topk")
def topk(input: Tensor, k: int, dim: int = -1, *_: Any, **__: Any) -> Shape:
    x, [count] = input.axes, sizes(k)
    at_least(x[dim], count, "the axis has fewer elements than are asked for")
    x[dim] = count
    return lengths(x)


@rule("index_select")
def index_select(input: Tensor, dim: int, index: Tensor) -> Shape:
    x = input.axes
    x[dim] = product(index.axes)
    return x


@rule("gather")
def gather(input: Tensor, dim: int, index: Tensor, **_: Any) -> Shape:
    x = input.axes
    for axis, (size, room) in enumerate(zip(index.ranked(len(x)), x)):
        if axis != axis_in(dim, len(x)):
            complaint = f"the index is longer than the input on axis {axis}: {size} vs {room}"
            require(size <= room, complaint, size, room)
    return index.axes


@rule("getitem")
def getitem(input: Tensor, index: Any) -> Shape:
    keys = index if type(index) is tuple else (index,)
    arrays: list[Shape] = []
    spread: list[Any] = []
    for key in keys:
        if isinstance(key, Tensor) and key.value.dtype in ("bool", "u8"):
            if not key.axes:
                raise Unknown
            Conditions.note_gap()  # How many it picks depends on the data.
            arrays.append([Size(None)])
            spread += [_Picked(size) for size in key.axes]
        elif isinstance(key, Tensor) or type(key) is list:
            if type(key) is list:
                Conditions.note_gap()  # Its items must lie inside the axis.
            arrays.append(key.axes if isinstance(key, Tensor) else [Size(len(sizes(key)))])
            spread.append(_Picked(None))
        else:
            spread.append(_basic(key))
    places = [place for place, key in enumerate(spread) if isinstance(key, _Picked)]
    if not places:
        return indexed(input.axes, spread)
    # Each picked axis stays at first, to be found in the result.
    x = input.axes
    kept = indexed(x, [slice(None) if isinstance(key, _Picked) else key for key in spread])
    whole = len(x) - sum(key is not None and key is not ... for key in spread)
    widths = [whole if key is ... else 0 if isinstance(key, Size) else 1 for key in spread]
    axes = [sum(widths[:place]) for place in places]
    for axis, place in zip(axes, places):
        if size := spread[place].mask_size:
            same(kept[axis], size, "the mask doesn't fit the axis that it picks from")
    # Index arrays broadcast, and give their axes once: where they stand if side by side, else in front.
    rest = [size for axis, size in enumerate(kept) if axis not in axes]
    start = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    return [*rest[:start], *shapes.broadcast(*arrays), *rest[start:]]


class _Picked(NamedTuple):
    """An axis that an index array or a mask picks from."""

    mask_size: Size | None


def _basic(key: Any) -> Any:
    if isinstance(key, slice):
        bounds = (key.start, key.stop, key.step)
        return slice(*(None if bound is None else sizes(bound)[0] for bound in bounds))
    if type(key) in INTEGERS:
        return size_of(key)
    if key is None or key is ...:
        return key
    raise Unknown


@rule("setitem")
def setitem(input: Tensor, index: Any, values: Any) -> tuple[Shape, ...]:
    room = getitem(input, index)
    if isinstance(values, Tensor):
        spare = max(len(values.axes) - len(room), 0)
        shapes.stretch(values.axes[spare:], room, "the value", values.operand)
        shapes.squeeze(values.axes, range(spare))
    return ()


def misfit(values: Value, room: Value, node: Node) -> Clash | None:
    """The clash, if the last operand of `node` can't be stored into a selection of this shape."""
    operand = len(node.operands) - 1
    given = axes_of(operand, values.shape)
    while given and given[0].value == 1:
        given = given[1:]
    try:
        shapes.stretch(given, [Size(size) for size in room.shape or ()], "the value", operand)
    except Clash as clash:
        clash.code = "shape.index_put"
        return clash
    return None
