"""The operators that onnxruntime's optimiser and quantiser write. Where a rule is silent, we ask it."""

from collections.abc import Callable
from typing import Any

from anftrace import shapes
from anftrace.engines.onnx.operators.op import Op, Output, rule
from anftrace.engines.onnx.rules.convolution import convolve
from anftrace.engines.onnx.rules.linear import gemm
from anftrace.engines.onnx.rules.normalisation import layer_norm
from anftrace.engines.onnx.rules.recurrent import check_lengths
from anftrace.shapes import Clash, Shape, Size, Unknown, divisible, operator_code, product, require, same

_EACH_FEATURE = "one for each feature"


def microsoft(names: str) -> Callable[[Any], Any]:
    return rule(" ".join(f"com.microsoft.{name}" for name in names.split()))


rule("SimplifiedLayerNormalization")(layer_norm)
microsoft("FusedGemm")(gemm)


def _ranked(op: Op, operand: int, *ranks: int) -> Shape:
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
    features = Size(None) if op.rank(0) is None else _ranked(op, 0, 2, 3)[-1]
    for operand in range(2, len(op.inputs)):
        op.expect(operand, features, meaning=_EACH_FEATURE)
    x = op.axes(0)
    if op.rank(1) is not None:
        skip = _ranked(op, 1, *range(2, len(x) + 1))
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


@microsoft("MatMulIntegerToFloat DynamicQuantizeMatMul")
def quantised_matmul(op: Op) -> Shape:
    shape, b = shapes.matmul(op.axes(0), op.axes(1)), op.axes(1)
    zero_point, bias = (5, 6) if op.name == "MatMulIntegerToFloat" else (3, 4)
    is_plain = op.name == "DynamicQuantizeMatMul" or not op.rank(4)
    if not is_plain or (op.rank(zero_point) and (len(b), op.rank(zero_point)) != (2, 1)):
        raise Unknown  # zero points by row or by batch
    op.single_or_each(zero_point, b[-1])
    if len(b) > 1 and op.has(bias):
        same(product(op.axes(bias)), b[-1], "the bias needs an element for each column")
    # The optimiser may hand either scale over as the other, and they broadcast like the Mul that they were.
    for scale in range(2, 4 if op.name == "MatMulIntegerToFloat" else 3):
        if op.rank(scale):
            shapes.broadcast(shape, op.axes(scale)[-1:])
    return shape


@microsoft("MatMulNBits")
def matmul_n_bits(op: Op) -> Shape:
    x, inner, columns = op.axes(0, least=1), op.positive("K"), op.positive("N")
    same(x[-1], inner, "the input's last axis and `K` differ")
    if not op.attr("weight_prepacked"):
        block, bits = op.positive("block_size"), op.positive("bits", 4)
        blocks = -(-inner // block)
        op.expect(1, columns, blocks, block * bits // 8, meaning="N, blocks, bytes in a block")
        _per_column(op, 2, columns, blocks)
        if op.has(3):
            is_packed = op.type(3).dtype != op.type(2).dtype
            _per_column(op, 3, columns, -(-blocks * bits // 8) if is_packed else blocks)
    op.expect(5, columns, meaning="one for each column")
    return [*x[:-1], Size(columns)]


def _per_column(op: Op, operand: int, columns: int, each: int) -> None:
    if op.rank(operand) is not None:
        op.expect(operand, *([columns * each] if op.rank(operand) == 1 else [columns, each]))


@microsoft("QGemm")
def quantised_gemm(op: Op) -> Shape:
    rows, inner = op.axes(0, 2)[:: -1 if op.attr("transA") else 1]
    other, columns = op.axes(3, 2)[:: -1 if op.attr("transB") else 1]
    same(inner, other, "inner dimensions differ")
    for operand in (1, 2, 7, 8):
        op.single(operand)
    for operand in (4, 5):
        op.single_or_each(operand, columns)
    if op.rank(6) is not None:
        shapes.stretch(op.axes(6), [rows, columns], "the bias", 6)
    return [rows, columns]


@microsoft("QLinearAdd QLinearMul")
def quantised_pair(op: Op) -> Shape:
    for operand in (1, 2, 4, 5, 6, 7):
        op.single(operand)
    return shapes.broadcast(op.axes(0), op.axes(3))


@microsoft("QLinearSigmoid QLinearLeakyRelu QLinearSoftmax QLinearGlobalAveragePool")
def quantised_unary(op: Op) -> Shape:
    for operand in range(1, 5):
        op.single(operand)
    if op.name != "QLinearGlobalAveragePool":
        return op.axes(0)
    x = op.axes(0, least=3)
    return shapes.reduce(x, range(1, len(x) - 1) if op.attr("channels_last") else range(2, len(x)), keep=True)


@microsoft("DynamicQuantizeLSTM")
def quantised_lstm(op: Op) -> tuple[Shape, Shape, Shape]:
    length, batch, features = op.axes(0, 3)
    directions, hidden = Size(1 + (op.attr("direction") == "bidirectional")), Size(op.positive("hidden_size"))
    op.expect(1, directions, features, hidden * 4, meaning="directions, input size, 4 x hidden size")
    op.expect(2, directions, hidden, hidden * 4, meaning="directions, hidden size, 4 x hidden size")
    op.expect(3, directions, hidden * 8, meaning="directions, 8 x hidden size")
    check_lengths(op, 4, batch, length)
    state = [directions, batch, hidden]
    for operand in (5, 6):
        op.expect(operand, *state, meaning="directions, batch, hidden size")
    op.expect(7, directions, hidden * 3, meaning="directions, 3 x hidden size")
    for operand in range(8, 12):
        if op.rank(operand) is not None:
            op.expect(operand, *[directions, hidden * 4][: len(_ranked(op, operand, 1, 2))])
    return [length, *state], state, state


@microsoft("Attention QAttention")
def attention(op: Op) -> tuple[Shape, Shape | None]:
    mask, past = (3, 4) if op.name == "Attention" else (5, 8)
    (batch, length, features), heads = op.axes(0, 3), op.positive("num_heads")
    width = op.expect(1, features, Size(None), meaning="a row for each feature")[1]
    op.expect(2, width, meaning="one for each column of the weights")
    if op.name == "QAttention":
        op.single(3)
        op.single_or_each(4, width)
    if given := op.attr("qkv_hidden_sizes"):
        if len(given) != 3 or given[0] != given[1]:
            raise Clash("`qkv_hidden_sizes` needs three sizes, the first two equal", code="node.attribute")
        same(width, sum(given), "the weights' columns and the sum of `qkv_hidden_sizes` differ")
        key, value = Size(given[1]), Size(given[2])
    else:
        key = value = divisible(width, 3, "the weights don't split into query, key and value")
    each = _head_size(key, heads)
    _head_size(value, heads)
    cache = op.expect(past, 2, batch, heads, Size(None), each, meaning="2, batch, heads, past, head size")
    if op.attr("past_present_share_buffer"):
        return [batch, length, value], cache
    total = cache[3] + length if op.has(past) else length
    _check_mask(op, mask, batch, length, total)
    if op.name == "Attention":
        _check_attention_bias(op, 5, [batch, Size(heads), length, total])
    return [batch, length, value], [*cache[:3], total, each]


@microsoft("MultiHeadAttention")
def multi_head_attention(op: Op) -> tuple[Shape, Shape, Shape, Shape]:
    if op.rank(0) == 5 or op.rank(1) == 5 or not (op.has(1) and op.has(2)) or op.has(8):
        raise Unknown  # packed operands, or a cache that is written in place
    (batch, length, width), heads = op.axes(0, 3), op.positive("num_heads")
    each = _head_size(width, heads)
    if len(_ranked(op, 1, 3, 4)) == 4:
        total = op.expect(1, batch, heads, Size(None), each, meaning="batch, heads, keys, head size")[2]
        op.expect(2, batch, heads, total, Size(None), meaning="batch, heads, keys, head size")
        if op.axes(2, 4)[3].differs_from(each) is True:
            raise Unknown  # Not every kernel takes that.
        value = width
    else:
        total = op.expect(1, batch, Size(None), width, meaning="batch, keys, the query's width")[1]
        value = op.expect(2, batch, total, Size(None), meaning="batch, keys, width")[2]
    op.expect(3, width * 2 + value, meaning="for the query, the key and the value")
    if op.has(6):
        past = op.expect(6, batch, heads, Size(None), each, meaning="batch, heads, past, head size")[2]
        op.expect(7, batch, heads, past, _head_size(value, heads), meaning="batch, heads, past, head size")
        total += past
    _check_mask(op, 4, batch, length, total)
    scores, cache = [batch, Size(heads), length, total], [batch, Size(heads), total]
    _check_attention_bias(op, 5, scores)
    return [batch, length, value], [*cache, each], [*cache, _head_size(value, heads)], scores


def _head_size(width: Size, heads: int) -> Size:
    return divisible(width, heads, "the features don't split into the heads")


def _check_mask(op: Op, operand: int, batch: Size, length: Size, total: Size) -> None:
    if op.rank(operand) == 1:
        [count] = op.axes(operand)
        has_starts = count.equals(batch * 2) | count.equals(batch * 3 + 2)
        op.expect_unless(has_starts, operand, batch, meaning="or twice that, with the starts")
    elif op.rank(operand) == 2:
        # Attention takes a mask with a single column as no mask at all.
        is_ignored = op.name != "MultiHeadAttention" and op.axes(operand)[1].equals(1)
        op.expect_unless(is_ignored, operand, batch, total, meaning="batch, keys")
    elif op.rank(operand) == 4:
        raise Unknown  # Megatron's square mask, which few kernels take
    elif op.rank(operand) is not None:
        _ranked(op, operand, 1, 2, 3, 4)
        op.expect(operand, batch, length, total, meaning="batch, queries, keys")


def _check_attention_bias(op: Op, operand: int, scores: Shape) -> None:
    if op.has(operand):
        shapes.stretch(op.axes(operand, 4), scores, op.label(operand), operand)
        op.expect(operand, Size(None), Size(None), *scores[2:], meaning="batch, heads, queries, keys")
