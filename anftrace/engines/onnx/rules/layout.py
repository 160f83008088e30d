"""Operators that rearrange elements without changing them."""

import numpy as np

from anftrace import shapes
from anftrace.engines.onnx.ir.types import NO_SPAN, is_small
from anftrace.engines.onnx.operators.op import Known, Op, Output, flat, refuse_negative, rule
from anftrace.engines.onnx.rules.joining import joined
from anftrace.engines.onnx.rules.spans import joined_span, reshaped_span
from anftrace.shapes import (
    Clash,
    Shape,
    Size,
    Unknown,
    axis_in,
    divisible,
    holds,
    product,
    require,
    same,
    show,
    total,
)


@rule("Reshape")
def reshape(op: Op) -> Output:
    if op.version >= 5:
        op.axes(1, 1)
    target = op.listed_sizes("shape", 1) or []
    copies = (
        [] if op.attr("allowzero") == 1 else [axis for axis, size in enumerate(target) if size.value == 0]
    )
    if op.rank(0) is None:
        return [
            Size(None) if axis in copies or (size.number or 0) < 0 else size
            for axis, size in enumerate(target)
        ]
    x = op.axes(0)
    if copies and copies[-1] >= len(x):
        raise Clash(f"target {show(target)} copies axis {copies[-1]}, which {show(x)} lacks", (0, "rank"))
    target = [x[axis] if axis in copies else size for axis, size in enumerate(target)]
    if any(size.value == -1 for size in target) and any(x[axis].value == 0 for axis in copies):
        raise Unknown
    shape = shapes.reshape(x, target)
    return Known(shape, op.followed(0), reshaped_span(op, shape))


@rule("Flatten")
def flatten(op: Op) -> Known:
    x, axis = op.axes(0), op.attr("axis", 1)
    axis = axis if axis == len(x) else axis_in(axis, len(x))
    shape = [product(x[:axis]), product(x[axis:])]
    return Known(shape, op.followed(0), reshaped_span(op, shape))


@rule("Squeeze")
def squeeze(op: Op) -> Known:
    op.expect(1, Size(None))
    x, axes = op.axes(0), op.listed("axes", 1)
    if not axes:
        if not all(size.value == 1 or holds(size.differs_from(1)) for size in x):
            raise Unknown
        axes = [axis for axis, size in enumerate(x) if size.value == 1]
    return Known(shapes.squeeze(x, axes), op.followed(0), op.type(0).span)


@rule("Unsqueeze")
def unsqueeze(op: Op) -> Known:
    if (op.rank(1) or 0) > 1:
        op.axes(1, 1)
    return Known(shapes.unsqueeze(op.axes(0), op.listed("axes", 1) or []), op.followed(0), op.type(0).span)


@rule("Transpose")
def transpose(op: Op) -> Known:
    given = op.attr("perm")
    if given and min(given) < 0:
        raise Clash(f"permutation {show(given)} can't hold a negative axis")
    x = op.axes(0, len(given) if given else None)
    order = given or range(len(x))[::-1]
    shape, array = shapes.transpose(x, order), op.array(0)
    return Known(shape, None if array is None else flat(array.transpose(order)), op.type(0).span)


@rule("Concat")
def concat(op: Op) -> Known:
    operands = range(len(op.inputs))
    axis = op.attr("axis", 1)
    shape = joined(op, operands, axis)
    types = [op.type(i) for i in operands]
    spans = tuple([NO_SPAN if type_.span.basis == "unpadded" else type_.span for type_ in types])
    is_tuples = axis in (-1, len(shape) - 1) and spans.count(NO_SPAN) < len(spans)
    if not (is_tuples and all((type_.shape or ())[-1:] == (1,) for type_ in types)):
        spans = ()
    if op.breaches:
        return Known(shape, None)
    if not is_small(types[0].dtype, tuple([size.value for size in shape])):
        return Known(shape, None, joined_span(op), spans)
    if len(shape) == 1:
        is_followed = any(type_.elements is not None for type_ in types)
        return Known(shape, [size for i in operands for size in op.elements(i)] if is_followed else None)
    arrays = [array for i in operands if (array := op.array(i)) is not None]
    elements = flat(np.concatenate(arrays, axis)) if len(arrays) == len(operands) else None
    return Known(shape, elements, NO_SPAN, spans)


@rule("Split")
def split(op: Op) -> tuple[Output, ...]:
    x, count = op.axes(0), op.output_count
    axis = axis_in(op.attr("axis", 0), len(x))
    op.expect(1, Size(None))
    if parts := op.listed_sizes("split", 1):
        same(
            Size(len(parts), (1, 0) if op.has(1) else None),
            count,
            "the split sizes and the outputs differ in number",
        )
        refuse_negative(parts, "a split size can't be {}")
        same(x[axis], total(parts), f"axis {axis} and the sum of the split sizes {show(parts)} differ")
    elif "num_outputs" in op.attributes:
        same(Size(op.attr("num_outputs")), count, "num_outputs and the number of outputs differ")
        if holds((x[axis] % count).equals(0)):
            parts = [x[axis] // count] * count
        else:
            each = (x[axis] + (count - 1)) // count
            parts = [each] * (count - 1) + [x[axis] - each * (count - 1)]
            require(parts[-1] >= 0, f"can't split axis {axis} of size {x[axis]} into {count} parts", x[axis])
    else:
        parts = [divisible(x[axis], count, f"can't split axis {axis} evenly")] * count
    results = [[*x[:axis], part, *x[axis + 1 :]] for part in parts]
    if (array := op.array(0)) is None or any(part.number is None for part in parts):
        return tuple(results)
    pieces = np.split(array, np.cumsum([part.value for part in parts[:-1]], dtype=int), axis)
    return tuple(Known(shape, flat(piece)) for shape, piece in zip(results, pieces))


@rule("Expand")
def expand(op: Op) -> Known:
    target = op.vector(1)
    refuse_negative(target, "can't expand to a negative size: {}")
    shape = shapes.broadcast(op.axes(0), target)
    sizes = tuple(size.value for size in shape)
    is_followed = op.type(0).elements is not None and is_small(op.type(0).dtype, sizes)
    elements = op.spread(0, sizes) if is_followed else None
    return Known(shape, elements, op.type(0).span)


@rule("Tile")
def tile(op: Op) -> Known:
    if op.version < 6:
        raise Unknown
    x = op.axes(0)
    same(op.axes(1, 1)[0], Size(len(x), (0, "rank")), "`repeats` needs an entry for each axis")
    repeats = op.elements(1)
    refuse_negative(repeats, "can't repeat {} times")
    shape, span = [size * times for size, times in zip(x, repeats)], op.type(0).span
    only_stretches = all(1 in (size.value, times.value) for size, times in zip(x, repeats))
    return Known(shape, None, span if only_stretches else span._replace(step=0))


@rule("Pad")
def pad(op: Op) -> Shape:
    x, mode = op.axes(0), op.attr("mode", "constant")
    for operand in (1, 3):
        op.expect(operand, Size(None))
    axes = shapes.distinct_axes(op.numbers(3), len(x)) if op.has(3) else range(len(x))
    pads = op.listed_sizes("paddings" if op.version < 2 else "pads", 1) or []
    if len(pads) != 2 * len(axes):
        raise Clash(f"{len(axes)} axes need {2 * len(axes)} pads, not {len(pads)}", (0, "rank"))
    if op.has(2) and op.rank(2):
        same(product(op.axes(2)), 1, "`constant_value` must be a single value")
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        size, added = x[axis], [amount for amount in (before, after) if amount.value != 0]
        x[axis] = total([size, *added])
        require(x[axis] >= 0, f"the pads take more than the {size} elements of axis {axis}", size, *added)
        size = total([size, *(amount for amount in added if (amount.number or 0) < 0)])  # It cuts first.
        for amount in added if mode != "constant" else ():
            room = size > amount if mode == "reflect" else size >= 1
            message = f"can't {'reflect' if mode == 'reflect' else 'copy'} {amount} elements on axis {axis}"
            require((amount <= 0) | room, f"{message}, which has only {size}", amount, size)
    return x


@rule("DepthToSpace SpaceToDepth")
def shuffle_pixels(op: Op) -> Shape:
    batch, channels, *area = op.axes(0, 4)
    block = op.attr("blocksize")
    if block <= 0:
        raise Clash(f"blocksize can't be {block}", code="node.attribute")
    if op.name == "DepthToSpace":
        return [
            batch,
            divisible(channels, block * block, "the channels don't fill whole blocks"),
            *(s * block for s in area),
        ]
    return [
        batch,
        channels * (block * block),
        *(divisible(s, block, "the image doesn't split into blocks") for s in area),
    ]
