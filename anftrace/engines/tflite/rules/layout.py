"""Operators that join, split, rearrange or make tensors."""

import math
import operator

from anftrace import shapes
from anftrace.engines.tflite.rules.table import Op, is_negative, number, rule
from anftrace.shapes import Shape, Size, Unknown, at_least, divisible, holds, require, same, total


@rule("CONCATENATION")
def concat(op: Op) -> Shape:
    return shapes.concat(op.each(), op["axis"])


@rule("PACK")
def pack(op: Op) -> Shape:
    return shapes.stack(op.each(), op["axis"])


@rule("UNPACK")
def unpack(op: Op) -> Shape:
    axis = shapes.axis_in(op["axis"], len(op.axes()))
    same(op.axes()[axis], op["num"], f"axis {axis} must have one entry for each result")
    return shapes.reduce(op.axes(), [axis], keep=False)


@rule("SPLIT")
def split(op: Op) -> Shape:
    shape = op.axes(1)
    axis = shapes.axis_in(op.numbers(0)[0], len(shape), 1)
    shape[axis] = divisible(shape[axis], op["numSplits"], f"axis {axis} doesn't split evenly")
    return shape


@rule("SPLIT_V")
def split_into_sizes(op: Op) -> Shape:
    shape, parts = op.axes(), op.elements(1)
    axis = shapes.axis_in(op.numbers(2)[0], len(shape))
    given = total([part for part in parts if not is_negative(part)])
    if any(map(is_negative, parts)):
        at_least(shape[axis], given, f"axis {axis} is shorter than its parts")
    else:
        same(shape[axis], given, f"the parts don't add up to axis {axis}")
    shape[axis] = shape[axis] - given if is_negative(parts[op.output]) else parts[op.output]
    return shape


@rule("RESHAPE")
def reshape(op: Op) -> Shape:
    is_operand = op.tensor(1) and len(op.axes(1)) == 1
    return shapes.reshape(op.axes(), op.elements(1) if is_operand else [Size(int(n)) for n in op["newShape"]])


@rule("TRANSPOSE")
def transpose(op: Op) -> Shape:
    return shapes.transpose(op.axes(), op.numbers(1))


@rule("SQUEEZE")
def squeeze(op: Op) -> Shape:
    shape, named = op.axes(), op.node.options.get("squeezeDims")
    if named is not None and len(named):
        return shapes.squeeze(shape, map(int, named))
    # With no axes named, a size that may be 1 leaves even the rank open.
    return shapes.squeeze(shape, [i for i, size in enumerate(shape) if not holds(size > 1) and number(size)])


@rule("EXPAND_DIMS")
def expand_dims(op: Op) -> Shape:
    return shapes.unsqueeze(op.axes(), op.numbers(1))


@rule("MIRROR_PAD PAD PADV2")
def pad(op: Op) -> Shape:
    # A pad that is a plain number shows as one in a formula.
    pads = [size if size.number is None else Size(size.number) for size in op.elements(1)]
    found = []
    for size, before, after in zip(op.axes(0, len(pads) // 2), pads[::2], pads[1::2]):
        for width in (before, after):
            require(width >= 0, f"can't pad by {width}", width)
        added = before + after
        found.append(size + (added if added.number is None else added.number))
    return found


@rule("DEPTH_TO_SPACE")
def depth_to_space(op: Op) -> Shape:
    (batch, height, width, depth), block = op.axes(0, 4), op["blockSize"]
    return [batch, height * block, width * block, divisible(depth, block**2, "the depth doesn't fill blocks")]


@rule("SPACE_TO_DEPTH")
def space_to_depth(op: Op) -> Shape:
    (batch, *sides, depth), block = op.axes(0, 4), op["blockSize"]
    sides = [divisible(side, block, "a side doesn't split into blocks") for side in sides]
    return [batch, *sides, depth * block**2]


@rule("SPACE_TO_BATCH_ND")
def space_to_batch(op: Op) -> Shape:
    (batch, *rest), blocks, pads = op.axes(), op.numbers(1), op.numbers(2)
    for axis, block in enumerate(blocks):
        padded = rest[axis] + sum(pads[2 * axis : 2 * axis + 2])
        rest[axis] = divisible(padded, block, f"axis {axis + 1} doesn't split into blocks")
    return [batch * math.prod(blocks), *rest]


@rule("BATCH_TO_SPACE_ND")
def batch_to_space(op: Op) -> Shape:
    (batch, *rest), blocks, crops = op.axes(), op.numbers(1), op.numbers(2)
    for axis, block in enumerate(blocks):
        whole, cropped = rest[axis] * block, sum(crops[2 * axis : 2 * axis + 2])
        at_least(whole, cropped, f"axis {axis + 1} is shorter than what is cropped")
        rest[axis] = whole - cropped
    return [divisible(batch, math.prod(blocks), "the batch doesn't fill blocks"), *rest]


@rule("TILE")
def tile(op: Op) -> Shape:
    return list(map(operator.mul, op.axes(0, len(op.elements(1))), _lengths(op, 1)))


@rule("FILL")
def fill(op: Op) -> Shape:
    return _lengths(op, 0)


@rule("BROADCAST_TO")
def broadcast_to(op: Op) -> Shape:
    shapes.stretch(op.axes(), op.elements(1), "the input", 0)
    return _lengths(op, 1)


@rule("SHAPE")
def shape_(op: Op) -> Shape:
    return [Size(len(op.axes()))]


@rule("RANK")
def rank(op: Op) -> Shape:
    return []


@rule("RANGE")
def range_(op: Op) -> Shape:
    [start], [stop], [step] = op.elements(0), op.elements(1), op.elements(2)
    stride = number(step)
    if not stride:
        raise Unknown
    span = stop - start if stride > 0 else start - stop
    require(span >= 0, f"steps of {step} don't lead from {start} to {stop}", start, stop)
    length = (span + (abs(stride) - 1)) // abs(stride)
    return [
        stop if (start.value, stride) == (0, 1) else Size.derived(length.value, "range", start, stop, step)
    ]


def _lengths(op: Op, operand: int) -> Shape:
    for size in op.elements(operand):
        require(size >= 0, f"a size can't be {size}", size)
    return op.elements(operand)
