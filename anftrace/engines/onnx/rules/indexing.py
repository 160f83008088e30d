"""Slices, gathers and scatters."""

from collections.abc import Sequence

from anftrace import shapes
from anftrace.engines.onnx.operators.op import Known, Op, flat, rule
from anftrace.shapes import Clash, Shape, Size, Unknown, also_from, axis_in, derived, same, show

_TO_THE_END = 2**31 - 1


@rule("Slice")
def slice_(op: Op) -> Known:
    x = op.axes(0)
    lengths = [op.axes(i, 1)[0] for i in range(1, 5) if op.has(i)]
    for length in lengths[1:]:
        same(lengths[0], length, "`starts`, `ends`, `axes` and `steps` differ in length")
    try:
        starts, ends = op.listed_sizes("starts", 1) or [], op.listed_sizes("ends", 2) or []
        axes = shapes.distinct_axes(op.listed("axes", 3) or range(len(starts)), len(x))
    except Unknown:
        return Known([derived(None, "slice", size) for size in x], None)
    steps = op.elements(4) if op.has(4) else [Size(1)] * len(starts)
    index = [slice(None)] * len(x)
    for axis, start, end, step in zip(axes, starts, ends, steps):
        if step.value == 0:
            raise Clash("a slice step can't be 0", step)
        if start.number is None or end.number is None or step.number is None:
            is_whole = (
                start.value == 0 and step.value == 1 and end.value is not None and end.value == x[axis].value
            )
            x[axis] = also_from(x[axis], end) if is_whole else derived(None, "slice", x[axis], start, end)
        else:
            stop = None if end.value >= _TO_THE_END and step.value > 0 else end.value
            # Going backwards, ONNX clamps a start before the axis to 0 where Python gives nothing.
            first = (
                max(start.value, -(x[axis].number or 0)) if step.value < 0 and x[axis].number else start.value
            )
            index[axis] = slice(first, stop, step.value)
            length = shapes.sliced(x[axis], first, stop, step.value)
            if length.operation == "slice" and step.value == 1 and length.value == end.value - start.value:
                length = also_from(end if start.value == 0 else end - start, start, x[axis])
            elif length is not x[axis]:
                length = also_from(length, start, end, step)
            x[axis] = length
    array = op.array(0)
    is_followed = array is not None and all(size.number is not None for size in x)
    return Known(x, flat(array[tuple(index)]) if array is not None and is_followed else None)


def _check_indices(op: Op, limits: Sequence[Size]) -> None:
    """The known indices of operand 1, which take turns among the `limits`."""
    indices = op.type(1)
    peaks = indices.column_peaks if len(limits) > 1 else (indices.peak,)
    for peak, limit in zip(peaks, limits):
        if peak is not None and limit.number is not None and peak >= limit.number:
            # A range runs too far because of its length, so that is the size to follow.
            lengths = sorted(op.axes(1), key=lambda size: (size.value == 1, abs(size.value - peak - 1)))
            message = f"the indices run up to {peak}, out of range for an axis of size {limit}"
            raise Clash(message, *lengths[:1], limit, code="index.range")
    for position, index in enumerate(op.followed(1) or () if limits else ()):
        limit = limits[position % len(limits)]
        if (
            index.number is not None
            and limit.number is not None
            and not -limit.value <= index.value < limit.value
        ):
            raise Clash(
                f"index {index} is out of range for an axis of size {limit}", index, limit, code="index.range"
            )


@rule("Gather")
def gather(op: Op) -> Known:
    x = op.axes(0, least=1)
    axis = axis_in(op.attr("axis", 0), len(x))
    _check_indices(op, [x[axis]])
    shape, array, indices = [*x[:axis], *op.axes(1), *x[axis + 1 :]], op.array(0), op.type(1).elements
    if array is None or not indices or not all(type(index) is int for index in indices):
        return Known(shape, None)
    return Known(shape, flat(array.take(indices, axis)))


def _elementwise_indices(op: Op) -> tuple[Shape, Shape]:
    x = op.axes(0, least=1)
    indices, axis = op.axes(1, len(x)), axis_in(op.attr("axis", 0), len(x))
    for other, (have, want) in enumerate(zip(x, indices)):
        if other != axis and have.number is not None and (want.number or 0) > have.number:
            raise Clash(f"the indices outgrow the data on axis {other}: {want} vs {have}", want, have)
    _check_indices(op, [x[axis]])
    return x, indices


@rule("GatherElements")
def gather_elements(op: Op) -> Shape:
    return _elementwise_indices(op)[1]


@rule("ScatterElements Scatter")
def scatter_elements(op: Op) -> Shape:
    x, indices = _elementwise_indices(op)
    for axis, (index, update) in enumerate(zip(indices, op.axes(2, len(x)))):
        same(index, update, f"the indices and the updates differ on axis {axis}")
    return x


def _tuple_indexed(op: Op, batch: int) -> Shape:
    """The shape of what index tuples select."""
    x, indices = op.axes(0, least=1), op.axes(1, least=1)
    if not 0 <= batch < min(len(x), len(indices)):
        raise Clash(
            f"batch_dims can't be {batch} with ranks {len(x)} and {len(indices)}", (0, "rank"), (1, "rank")
        )
    depth = indices[-1].number
    if depth is None:
        raise Unknown
    if batch + depth > len(x):
        raise Clash(
            f"index tuples of length {depth} are too long for {show(x[batch:])}", indices[-1], (0, "rank")
        )
    for axis in range(batch):
        same(x[axis], indices[axis], f"the data and the indices differ on batch axis {axis}")
    _check_indices(op, x[batch : batch + depth])
    return [*indices[:-1], *x[batch + depth :]]


@rule("GatherND")
def gather_nd(op: Op) -> Shape:
    return _tuple_indexed(op, op.attr("batch_dims", 0))


@rule("ScatterND")
def scatter_nd(op: Op) -> Shape:
    if op.rank(1) is not None and op.axes(1, least=1)[-1].number is not None:
        selected = _tuple_indexed(op, 0)
        for wanted, update in zip(selected, op.axes(2, len(selected))):
            same(update, wanted, f"the updates don't have the shape {show(selected)} that the indices select")
    return op.axes(0)
