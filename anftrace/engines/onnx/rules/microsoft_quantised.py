"""The operators that onnxruntime's quantiser writes."""

from onnx import TensorProto

from anftrace import shapes
from anftrace.engines.onnx.operators.op import Op
from anftrace.engines.onnx.rules.joining import joined
from anftrace.engines.onnx.rules.microsoft import microsoft, ranked
from anftrace.engines.onnx.rules.pooling import pooled
from anftrace.engines.onnx.rules.quantisation import quantise
from anftrace.engines.onnx.rules.recurrent import check_lengths
from anftrace.shapes import Clash, Shape, Size, Unknown, at_least, product, same

microsoft("QuantizeLinear DequantizeLinear")(quantise)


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
        block, bits = op.positive("block_size"), op.choice("bits", 4, 2, 8)
        _check_block_size(block)
        blocks = -(-inner // block)
        op.expect(1, columns, blocks, block * bits // 8, meaning="N, blocks, bytes in a block")
        _per_column(op, 2, columns, blocks)
        if op.has(3):
            is_packed = op.type(3).dtype != op.type(2).dtype
            _per_column(op, 3, columns, -(-blocks * bits // 8) if is_packed else blocks)
        if op.has(4) and op.axes(4, 1)[0].value != blocks * block:
            op.expect(4, inner, meaning="a group for each of `K`")
    op.expect(5, columns, meaning="one for each column")
    return [*x[:-1], Size(columns)]


def _check_block_size(block: int) -> None:
    if block < 16 or block.bit_count() != 1:
        raise Clash(f"`block_size` must be a power of 2 from 16 up, not {block}", code="node.attribute")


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
            op.expect(operand, *[directions, hidden * 4][: len(ranked(op, operand, 1, 2))])
    return [length, *state], state, state


def _check_loosely_single(op: Op, operands: list[int]) -> None:
    """These kernels read the first element of a scale or zero point, however many it has."""
    with op.tolerated():
        for operand in operands:
            op.single(operand)


@microsoft("QLinearConcat")
def quantised_concat(op: Op) -> Shape:
    if len(op.inputs) < 5 or len(op.inputs) % 3 != 2:
        raise Clash("each tensor, like the result, needs a scale and a zero point", code="node.arity")
    tensors = range(2, len(op.inputs), 3)
    _check_loosely_single(op, [operand for operand in range(len(op.inputs)) if operand not in tensors])
    for operand in tensors:
        if op.rank(operand) is not None:
            op.axes(operand, op.rank(2))
    return joined(op, tensors, op.attr("axis"))


@microsoft("QLinearWhere")
def quantised_where(op: Op) -> Shape:
    _check_loosely_single(op, [2, 3, 5, 6, 7, 8])
    return shapes.broadcast(op.axes(0), op.axes(1), op.axes(4))


@microsoft("QLinearAveragePool NhwcMaxPool")
def quantised_pool(op: Op) -> Shape:
    for operand in range(1, 5):
        op.single(operand)
    x = op.axes(0, len(op.attr("kernel_shape")) + 2)
    if op.name == "NhwcMaxPool" or op.attr("channels_last"):
        batch, channels, *area = pooled(op, [x[0], x[-1], *x[1:-1]])
        return [batch, *area, channels]
    return pooled(op, x)


@microsoft("MatMulInteger16")
def integer_matmul(op: Op) -> Shape:
    return shapes.matmul(op.axes(0), op.axes(1))


@microsoft("MatMulBnb4")
def matmul_4_bits(op: Op) -> Shape:
    inner, columns, block = op.positive("K"), op.positive("N"), op.positive("block_size")
    _check_block_size(block)
    op.choice("quant_type", 0, 1)
    weights = inner * columns
    at_least(product(op.axes(1)), -(-weights // 2), "`B` needs a byte for every two weights")
    at_least(product(op.axes(2)), -(-weights // block), "`absmax` needs an element for each block")
    matrix = [Size(inner), Size(columns)]
    return shapes.matmul(op.axes(0), matrix if op.attr("transB", 1) else matrix[::-1])


@microsoft("GatherBlockQuantized")
def gather_blocks(op: Op) -> Shape:
    table, block = op.axes(0, least=2), op.attr("block_size", 128)
    _check_block_size(block)
    gathered = shapes.axis_in(op.attr("gather_axis", 0), len(table))
    quantised = shapes.axis_in(op.attr("quantize_axis", 1), len(table))
    per_byte = 1
    if op.type(0).dtype == TensorProto.UINT8:
        per_byte = 8 // op.choice("bits", 4, 2, 8)
        if (gathered, quantised) != (0, len(table) - 1):
            raise Clash("u8 data must be gathered on its first axis and quantised on its last", (0, "rank"))
    table[-1] *= per_byte
    blocks = [*table[:quantised], (table[quantised] + (block - 1)) // block, *table[quantised + 1 :]]
    op.expect(2, *blocks, meaning=f"one for each block of {block}")
    blocks[quantised] = (blocks[quantised] + (per_byte - 1)) // per_byte
    op.expect(3, *blocks, meaning=f"one for each block of {block}, packed like the data")
    with op.tolerated():
        for index in op.followed(1) or ():
            shapes.check_index(index, table[gathered])
    return [*table[:gathered], *op.axes(1), *table[gathered + 1 :]]
