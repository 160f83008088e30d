"""The common operators. LiteRT gives the verdict: these only say why, and where sizes came from."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from anftrace import shapes
from anftrace.engines.tflite.graph import Node, Tensor
from anftrace.shapes import (
    Clash,
    Shape,
    Size,
    Unknown,
    axes_of,
    check_index,
    divisible,
    indexed,
    product,
    same,
    total,
)


@dataclass
class Op:
    """A node as a rule sees it. Operands are numbered as in the file, absent ones included."""

    node: Node
    shape_of: Callable[[Tensor], tuple[int, ...] | None]
    known: Mapping[Tensor, list[Any]]  # the elements of small tensors
    output: int = 0

    def __getitem__(self, option: str) -> Any:
        return self.node.options.get(option, 0)

    def tensor(self, operand: int) -> Tensor | None:
        return self.node.inputs[operand] if operand < len(self.node.inputs) else None

    def axes(self, operand: int = 0, rank: int | None = None) -> Shape:
        tensor = self.tensor(operand)
        found = axes_of(operand, self.shape_of(tensor) if tensor else None)
        if rank is not None and len(found) != rank:
            raise Clash(f"{self.node.op} takes rank {rank} here, not {len(found)}", (operand, "rank"))
        return found

    def each(self) -> list[Shape]:
        return [self.axes(operand) for operand in range(len(self.node.inputs))]

    def elements(self, operand: int) -> Shape:
        tensor = self.tensor(operand)
        if tensor is None or tensor not in self.known:
            raise Unknown
        return [Size(value, (operand, ("element", i))) for i, value in enumerate(self.known[tensor])]

    def numbers(self, operand: int) -> list[int]:
        return [size.value for size in self.elements(operand)]


Rule = Callable[[Op], Shape]
RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


@rule("""ABS CAST CEIL COMPLEX_ABS COS CUMSUM DENSIFY DEQUANTIZE DYNAMIC_UPDATE_SLICE ELU EXP FAKE_QUANT FLOOR
    GELU HARD_SWISH IMAG L2_NORMALIZATION LEAKY_RELU LOCAL_RESPONSE_NORMALIZATION LOG LOGICAL_NOT LOGISTIC
    LOG_SOFTMAX NEG QUANTIZE REAL RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 REVERSE_V2 ROUND RSQRT
    SIGN SIN SOFTMAX SQRT SQUARE TANH ZEROS_LIKE""")
def unchanged(op: Op) -> Shape:
    return op.axes()


@rule("""ADD ADD_N ATAN2 BITWISE_XOR DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL
    LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL NOT_EQUAL POW PRELU RIGHT_SHIFT SELECT_V2
    SQUARED_DIFFERENCE SUB""")
def broadcast(op: Op) -> Shape:
    return shapes.broadcast(*op.each())


@rule("REVERSE_SEQUENCE")
def reverse_sequence(op: Op) -> Shape:
    same(op.axes(1, 1)[0], op.axes()[op["batchDim"]], "each sequence needs one length")
    return op.axes()


@rule("SELECT")
def select(op: Op) -> Shape:
    return shapes.broadcast(op.axes(1), op.axes(2))


def _windows(op: Op, image: Shape, kernel: Shape) -> Shape:
    found = []
    for size, extent, axis in zip(image[1:], kernel, "DHW"[-len(kernel) :]):
        stride, is_valid = op[f"stride{axis}"] or 1, op["padding"]
        dilation = op[f"dilation{axis}Factor"] or 1
        found.append(shapes.slide(size, extent if is_valid else 1, stride, dilation=dilation, least=None))
        if size.value == 0:
            raise Clash("the input is empty: one of its sides has shrunk to 0", size)
        if found[-1].value < 0:
            raise Clash(f"the window is larger than the input: {extent} vs {size}", size, extent)
    return found


def _bias(op: Op, channels: Size) -> None:
    if op.tensor(2):
        same(product(op.axes(2)), channels, "the bias needs one element for each output channel")


@rule("CONV_2D")
def conv(op: Op) -> Shape:
    image, kernel = op.axes(0, 4), op.axes(1, 4)
    # A multiple is taken for a grouped convolution, if the kernels split into those groups.
    groups, rest = divmod(image[3].value, kernel[3].value)
    if rest or not groups or kernel[0].value % groups:
        same(image[3], kernel[3], "the input's channels differ from those that the kernel takes")
    _bias(op, kernel[0])
    return [image[0], *_windows(op, image, kernel[1:3]), kernel[0]]


@rule("CONV_3D")
def conv_3d(op: Op) -> Shape:
    volume, (*window, channels, units) = op.axes(0, 5), op.axes(1, 5)
    same(volume[4], channels, "the input's channels differ from those that the kernel takes")
    _bias(op, units)
    return [volume[0], *_windows(op, volume, window), units]


@rule("DEPTHWISE_CONV_2D")
def depthwise_conv(op: Op) -> Shape:
    image, kernel = op.axes(0, 4), op.axes(1, 4)
    divisible(kernel[3], image[3], "the kernel's channels don't split among the input's")
    _bias(op, kernel[3])
    return [image[0], *_windows(op, image, kernel[1:3]), kernel[3]]


@rule("TRANSPOSE_CONV")
def transpose_conv(op: Op) -> Shape:
    same(op.axes(2, 4)[3], op.axes(1, 4)[3], "the input's channels differ from those that the kernel takes")
    return op.elements(0)


@rule("AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D")
def pool(op: Op) -> Shape:
    image = op.axes(0, 4)
    return [image[0], *_windows(op, image, [Size(op["filterHeight"]), Size(op["filterWidth"])]), image[3]]


@rule("FULLY_CONNECTED")
def fully_connected(op: Op) -> Shape:
    x, (units, depth) = op.axes(), op.axes(1, 2)
    _bias(op, units)
    if op["keepNumDims"] or product(x).value % depth.value:
        if len(x) > 2 and not op["keepNumDims"] and x[-1].value < depth.value:
            divisible(product(x), depth, "the input doesn't split into rows as long as the weight's")
        same(x[-1], depth, "inner dimensions differ")
    if op["keepNumDims"]:
        return [*x[:-1], units]
    return [product(x[:-1]) if x[-1].value == depth.value else product(x) // depth, units]


@rule("BATCH_MATMUL")
def matmul(op: Op) -> Shape:
    a, b = ([*s[:-2], s[-1], s[-2]] if op[key] else s for s, key in zip(op.each(), ("adjX", "adjY")))
    return shapes.matmul(a, b)


@rule("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(op: Op) -> Shape:
    x, weight, recurrent = op.axes(0, 3), op.axes(4, 2), op.axes(8, 2)
    same(x[2], weight[1], "the input's features differ from those that the weights take")
    batch = x[1 if op["timeMajor"] else 0]
    same(batch, product(op.axes(18)[:-1]), "the batch differs from that of the stored state")
    return [*x[:2], recurrent[1]]


@rule("CONCATENATION")
def concat(op: Op) -> Shape:
    return shapes.concat(op.each(), op["axis"])


@rule("PACK")
def pack(op: Op) -> Shape:
    return shapes.concat([shapes.unsqueeze(shape, [op["axis"]]) for shape in op.each()], op["axis"])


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
    axis, given = (
        shapes.axis_in(op.numbers(2)[0], len(shape)),
        total([p for p in parts if p.value >= 0]),
    )
    if all(part.value >= 0 for part in parts):
        same(shape[axis], given, f"the parts don't add up to axis {axis}")
    shape[axis] = parts[op.output] if parts[op.output].value >= 0 else shape[axis] - given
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
    named = [] if op.node.options.get("squeezeDims") is None else list(map(int, op["squeezeDims"]))
    return shapes.squeeze(op.axes(), named or [i for i, size in enumerate(op.axes()) if size.value == 1])


@rule("EXPAND_DIMS")
def expand_dims(op: Op) -> Shape:
    return shapes.unsqueeze(op.axes(), op.numbers(1))


@rule("ARG_MAX ARG_MIN MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM")
def reduce(op: Op) -> Shape:
    return shapes.reduce(op.axes(), op.numbers(1), keep=op["keepDims"])


@rule("MIRROR_PAD PAD PADV2")
def pad(op: Op) -> Shape:
    pads = op.numbers(1)
    return [
        size + (before + after)
        for size, before, after in zip(op.axes(0, len(pads) // 2), pads[::2], pads[1::2])
    ]


@rule("SLICE")
def slice_(op: Op) -> Shape:
    found = []
    for size, start, length in zip(op.axes(0, len(op.numbers(1))), op.elements(1), op.elements(2)):
        if start.value + max(length.value, 0) > size.value:
            raise Clash(f"a slice of {length} from {start} runs past the size {size}", size, length)
        found.append(length if length.value >= 0 else size - start.value)
    return found


def slice_keys(op: Op) -> list[Any]:
    keys: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(op.elements(1), op.numbers(2), op.numbers(3))):
        has = {
            name: op[f"{name}Mask"] >> i & 1 for name in ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")
        }
        whole = slice(None if has["begin"] else start.value, None if has["end"] else stop, step)
        keys.append(
            ... if has["ellipsis"] else None if has["newAxis"] else start if has["shrinkAxis"] else whole
        )
    return keys


@rule("STRIDED_SLICE")
def strided_slice(op: Op) -> Shape:
    return indexed(op.axes(), slice_keys(op))


@rule("GATHER")
def gather(op: Op) -> Shape:
    table = op.axes()
    axis = shapes.axis_in(op["axis"], len(table))
    if op.tensor(1) in op.known:
        check_index(max(op.elements(1), key=lambda index: index.value), table[axis])
    return [*table[:axis], *op.axes(1)[op["batchDims"] :], *table[axis + 1 :]]


@rule("GATHER_ND")
def gather_nd(op: Op) -> Shape:
    table, (*places, depth) = op.axes(), op.axes(1)
    if depth.value > len(table):
        raise Clash(
            f"an index has more parts than the input has axes: {depth} vs {len(table)}", depth, (0, "rank")
        )
    return [*places, *table[depth.value :]]


@rule("ONE_HOT")
def one_hot(op: Op) -> Shape:
    shape = op.axes()
    shape.insert(op["axis"] % (len(shape) + 1), op.elements(1)[0])
    return shape


@rule("RFFT2D")
def fourier(op: Op) -> Shape:
    height, width = op.elements(1)
    return [*op.axes()[:-2], height, width // 2 + 1]


@rule("EMBEDDING_LOOKUP")
def embedding(op: Op) -> Shape:
    return [*op.axes(0, 1), *op.axes(1)[1:]]


@rule("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def resize(op: Op) -> Shape:
    image = op.axes(0, 4)
    for size in op.elements(1):
        if size.value < 1:
            raise Clash(f"can't resize to a side of {size}", size)
    return [image[0], *op.elements(1), image[3]]


@rule("DEPTH_TO_SPACE")
def depth_to_space(op: Op) -> Shape:
    (batch, height, width, depth), block = op.axes(0, 4), op["blockSize"]
    return [batch, height * block, width * block, divisible(depth, block**2, "the depth doesn't fill blocks")]


@rule("SPACE_TO_DEPTH")
def space_to_depth(op: Op) -> Shape:
    (batch, *sides, depth), block = op.axes(0, 4), op["blockSize"]
    return [
        batch,
        *(divisible(side, block, "a side doesn't split into blocks") for side in sides),
        depth * block**2,
    ]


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
        rest[axis] = rest[axis] * block - sum(crops[2 * axis : 2 * axis + 2])
    return [divisible(batch, math.prod(blocks), "the batch doesn't fill blocks"), *rest]


@rule("TILE")
def tile(op: Op) -> Shape:
    return list(map(operator.mul, op.axes(0, len(op.numbers(1))), op.elements(1)))


@rule("FILL")
def fill(op: Op) -> Shape:
    return op.elements(0)


@rule("BROADCAST_TO")
def broadcast_to(op: Op) -> Shape:
    shapes.stretch(op.axes(), op.elements(1), "the input", 0)
    return op.elements(1)


@rule("TOPK_V2")
def top_k(op: Op) -> Shape:
    (*rest, last), [k] = op.axes(), op.elements(1)
    if k.value > last.value:
        raise Clash(f"k is larger than the last axis: {k} vs {last}", k, last)
    return [*rest, k]


@rule("RANGE")
def range_(op: Op) -> Shape:
    [start], [stop], [step] = op.elements(0), op.elements(1), op.elements(2)
    length = len(range(start.value, stop.value, step.value))
    return [stop if (start.value, step.value) == (0, 1) else Size.derived(length, "range", start, stop, step)]
