"""The operators that onnxruntime's optimiser writes. Where a rule is silent, we ask onnxruntime."""

from collections.abc import Callable
from typing import Any

from anftrace import shapes
from anftrace.engines.onnx.operators.op import Op, Output, rule
from anftrace.engines.onnx.rules.convolution import convolve
from anftrace.engines.onnx.rules.linear import gemm
from anftrace.engines.onnx.rules.normalisation import layer_norm
from anftrace.shapes import Clash, Shape, Size, operator_code, require

_EACH_FEATURE = "one for each feature"


def microsoft(names: str) -> Callable[[Any], Any]:
    return rule(" ".join(f"com.microsoft.{name}" for name in names.split()))


rule("SimplifiedLayerNormalization")(layer_norm)
microsoft("FusedGemm")(gemm)


def ranked(op: Op, operand: int, *ranks: int) -> Shape:
    shape = op.axes(operand)
    if len(shape) not in ranks:
        wanted = " or ".join(map(str, ranks))
        message = (
            f"{op.label(operand)} must have rank {wanted}, but {shapes.show(shape)} has rank {len(shape)}"
        )
        raise Clash(message, (operand, "rank"), code=operator_code(op.name, "rank"))
    return shape


@microsoft("Gelu QuickGelu BiasGelu FastGelu")
def gelu(op: Op) -> Shape:
    if op.has(1):
        op.expect(1, op.axes(0, least=1)[-1], meaning=_EACH_FEATURE)
    return op.axes(0)


@microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_norm(op: Op) -> tuple[Output, ...]:
    features = Size(None) if op.rank(0) is None else ranked(op, 0, 2, 3)[-1]
    for operand in range(2, len(op.inputs)):
        op.expect(operand, features, meaning=_EACH_FEATURE)
    x = op.axes(0)
    if op.rank(1) is not None:
        skip = ranked(op, 1, *range(2, len(x) + 1))
        op.expect(1, *skip[:-2], *x[-2:], meaning="like the input")
        if len(skip) == 3 and skip[0].value != 1 and skip[0].differs_from(x[0]) is True:
            message = f"the batches differ, {skip[0]} vs {x[0]}; onnxruntime repeats or cuts `skip` to fit"
            op.breaches.append(Clash(message, skip[0], x[0], code="spec.skip"))
    statistics = [*x[:-1], Size(1)]
    return x, statistics, statistics, x


@microsoft("EmbedLayerNormalization")
def embed_norm(op: Op) -> tuple[Shape, Shape, Shape]:
    batch, length = op.axes(0, 2)
    for operand in (1, 7):
        op.expect(operand, batch, length, meaning="like the ids")
    features = op.axes(2, 2)[1]
    for operand in (3, 4):
        op.expect(operand, Size(None), features, meaning="as wide as the word embedding")
    for operand in (5, 6):
        op.expect(operand, features, meaning=_EACH_FEATURE)
    positions = op.axes(3, 2)[0]
    if op.has(8):
        op.expect(8, Size(None), length, meaning="like the ids")
        op.expect_unless(op.axes(8, 2)[0].equals(1), 8, batch, length, meaning="like the ids")
    else:
        message = f"the sequence outgrows the position embedding: {length} vs {positions}"
        require(length <= positions, message, length, positions)
    return [batch, length, features], [batch], [batch, length, features]


@microsoft("FusedMatMul TransposeMatMul")
def fused_matmul(op: Op) -> Shape:
    operands = []
    for operand, letter in enumerate("AB"):
        shape = op.axes(operand)
        if op.attr(f"transBatch{letter}"):
            first, *batch, last = op.axes(operand, op.rank(1 - operand), least=3)
            shape = [*batch, first, last]
        operands.append([*shape[:-2], *shape[-2:][::-1]] if op.attr(f"trans{letter}") else shape)
    return shapes.matmul(operands[0], operands[1])


@microsoft("FusedConv")
def fused_conv(op: Op) -> Shape:
    return op.expect(3, *convolve(op), meaning="like the result that it is added to")
