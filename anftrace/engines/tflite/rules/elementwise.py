"""Operators that work element by element, and reductions."""

from anftrace import shapes
from anftrace.engines.tflite.rules.table import Op, rule
from anftrace.shapes import Shape, same


@rule("""ABS CAST CEIL COMPLEX_ABS COS CUMSUM DENSIFY DEQUANTIZE ELU EXP FAKE_QUANT FLOOR
    GELU HARD_SWISH IMAG L2_NORMALIZATION LEAKY_RELU LOCAL_RESPONSE_NORMALIZATION LOG LOGICAL_NOT LOGISTIC
    LOG_SOFTMAX NEG QUANTIZE REAL RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 REVERSE_V2 ROUND RSQRT
    SIGN SIN SOFTMAX SQRT SQUARE TANH ZEROS_LIKE""")
def unchanged(op: Op) -> Shape:
    return op.axes()


@rule("""ADD BITWISE_XOR DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL
    LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL NOT_EQUAL POW RIGHT_SHIFT SELECT_V2 SQUARED_DIFFERENCE SUB""")
def broadcast(op: Op) -> Shape:
    return shapes.broadcast(*op.each())


@rule("ADD_N ATAN2")
def unbroadcast(op: Op) -> Shape:
    return _one_shape(op, *range(len(op.node.inputs)))


@rule("PRELU")
def prelu(op: Op) -> Shape:
    shapes.stretch(op.axes(1), op.axes(), "the slope", 1)
    return op.axes()


@rule("SELECT")
def select(op: Op) -> Shape:
    if len(op.axes()) > 1:
        return _one_shape(op, 1, 2, 0)
    result = _one_shape(op, 1, 2)
    for length, rows in zip(op.axes(), result):
        same(length, rows, "the condition needs one element for each row")
    return result


@rule("ARG_MAX ARG_MIN MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM")
def reduce(op: Op) -> Shape:
    return shapes.reduce(op.axes(), op.numbers(1), keep=op["keepDims"])


def _one_shape(op: Op, first: int, *others: int) -> Shape:
    result = op.axes(first)
    for other in others:
        pairs = zip(result, op.axes(other, len(result)))
        result = [same(a, b, f"{op.node.op} doesn't broadcast, and sizes differ") for a, b in pairs]
    return result
