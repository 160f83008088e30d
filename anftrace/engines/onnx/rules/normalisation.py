"""Normalisations, whose parameters must fit the axes that they scale."""

from anftrace.engines.onnx.operators.op import Op, rule
from anftrace.shapes import Clash, Shape, Size, axis_in, divisible, product, require, stretch


@rule("BatchNormalization")
def batch_norm(op: Op) -> Shape:
    x = op.axes(0, least=1)
    sizes = x[1:2] or [Size(1)] if op.attr("spatial", 1) else x[1:]
    for operand in range(1, 5):
        op.expect(operand, *sizes, meaning="one for each channel")
    return x


@rule("InstanceNormalization GroupNormalization")
def channel_norm(op: Op) -> Shape:
    x = op.axes(0, least=3 if op.name == "InstanceNormalization" else 2)
    count, what = x[1], "channel"
    if op.name == "GroupNormalization":
        divisible(x[1], op.positive("num_groups"), "the channels don't split into the groups")
        count, what = (count, what) if op.version >= 21 else (Size(op.attr("num_groups")), "group")
    for operand in (1, 2):
        if op.name == "GroupNormalization" and op.rank(operand) is not None:
            # onnxruntime only reshapes these, so it bears any shape with as many elements, or with one.
            held = product(op.axes(operand))
            message = (
                f"{op.label(operand)} has {held} elements, but needs one for each {what}: {held} vs {count}"
            )
            require(held.equals(count) | held.equals(1), message, held, count)
        with op.tolerated(op.name == "GroupNormalization"):
            op.expect(operand, count, meaning=f"one for each {what}")
    return x


@rule("LayerNormalization RMSNormalization")
def layer_norm(op: Op) -> tuple[Shape, Shape, Shape]:
    x = op.axes(0)
    axis = axis_in(op.attr("axis", -1), len(x))
    for operand in (1, 2):
        if op.rank(operand) is not None:
            stretch(op.axes(operand), x, op.label(operand), operand)
    statistics = [*x[:axis], *(Size(1) for _ in x[axis:])]
    return x, statistics, statistics


@rule("MeanVarianceNormalization")
def mean_variance_norm(op: Op) -> Shape:
    x = op.axes(0)
    for axis in op.attr("axes", [0, 2, 3] if op.version >= 9 else []):
        axis_in(axis, len(x))
    return x


@rule("LRN")
def local_response_norm(op: Op) -> Shape:
    if op.positive("size") % 2 == 0:
        raise Clash(f"onnxruntime needs an odd `size`, not {op.attr('size')}", code="node.attribute")
    return op.axes(0, 4)
