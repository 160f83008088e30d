"""Products, convolutions, normalisations, recurrent layers and losses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import nn

from anftrace import shapes
from anftrace.engines.torch.graph import Node, Wire
from anftrace.engines.torch.rules.table import Tensor, numbers, per_axis, rule, sizes
from anftrace.shapes import Clash, Shape, Size, divisible, same, show


@rule("matmul mm bmm mv dot")
def matmul(input: Tensor, other: Tensor) -> Shape:
    return shapes.matmul(input.axes, other.axes)


@rule("addmm baddbmm")
def add_product(input: Tensor, first: Tensor, second: Tensor, **_: Any) -> Shape:
    shape = shapes.matmul(first.axes, second.axes, (1, 2))
    shapes.stretch(input.axes, shape, "the bias", 0)
    return shape


@rule("linear")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Shape:
    if not input.axes:
        raise Clash("a linear layer can't take a scalar", (0, "rank"))
    same(input.axes[-1], weight.axes[-1], "the input's features differ from those that the layer takes")
    return [*input.axes[:-1], *weight.axes[:-1]]


@rule("einsum")
def einsum(equation: str, *operands: Any) -> Shape:
    tensors = operands if isinstance(operands[0], Tensor) else operands[0]
    return shapes.einsum(equation, [tensor.axes for tensor in tensors])


@rule("embedding")
def embedding(first: Tensor, second: Tensor, *_: Any, **__: Any) -> Shape:
    ids, table = (
        (second, first) if first.value.dtype[0] in "fb" else (first, second)
    )  # ATen has the table first.
    return [*ids.axes, table.axes[1]]


@rule("scaled_dot_product_attention")
def attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *_: Any, **options: Any
) -> Shape:
    q, k, v = query.axes, key.axes, value.axes
    same(q[-1], k[-1], "queries and keys differ in head size")
    same(k[-2], v[-2], "keys and values differ in length")
    batch = q[:-2] if options.get("enable_gqa") else shapes.broadcast(q[:-2], k[:-2], v[:-2])
    if attn_mask:
        shapes.stretch(attn_mask.axes, [*batch, q[-2], k[-2]], "the mask", attn_mask.operand)
    return [*batch, q[-2], v[-1]]


@rule("multi_head_attention_forward")
def multi_head(query: Tensor, key: Tensor, value: Tensor, embed_dim: int, *_: Any, **options: Any) -> None:
    same(query.axes[-1], embed_dim, "the query's features differ from `embed_dim`")
    for axis, (a, b) in enumerate(zip(key.axes[:-1], value.axes[:-1])):
        same(a, b, f"keys and values differ on axis {axis}")
    # By now the batch is on axis 1, whatever `batch_first` says.
    if mask := options.get("key_padding_mask"):
        wanted = key.axes[-2::-1]
        for size, other in zip(mask.ranked(len(wanted)), wanted):
            same(size, other, f"the padding mask must be {show(wanted)}, the keys' batch and length")
    if mask := options.get("attn_mask"):
        wanted = [query.axes[0], key.axes[0]]
        for size, other in zip(mask.ranked(2, 3)[-2:], wanted):
            same(size, other, f"the mask must end in {show(wanted)}, the queries' and the keys' lengths")


def _slid(area: Shape, kernel: Shape, stride: Any, padding: Any, dilation: Any, ceil: bool = False) -> Shape:
    count = len(area)
    steps = zip(area, kernel, per_axis(stride, count), per_axis(padding, count), per_axis(dilation, count))
    return [shapes.slide(size, width, step, (pad, pad), gap, ceil) for size, width, step, pad, gap in steps]


def _channels(input: Tensor, weight: Tensor, wanted: Size) -> tuple[Shape, Shape]:
    """The batch axis, if there is one, and the spatial axes."""
    count = len(weight.axes) - 2
    x = input.ranked(count + 1, count + 2)
    same(x[-count - 1], wanted, "the input's channels differ from those that the kernel takes")
    return x[: -count - 1], x[-count:]


@rule("conv1d conv2d conv3d")
def conv(
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Shape:
    w = weight.axes
    batch, area = _channels(input, weight, w[1] * groups)
    if padding != "same":
        # The kernel is the layer's own choice, and naming it on every path would only be noise.
        area = _slid(
            area,
            sizes([size.value for size in w[2:]]),
            stride,
            0 if padding == "valid" else padding,
            dilation,
        )
    return [*batch, w[0], *area]


@rule("conv_transpose1d conv_transpose2d conv_transpose3d")
def conv_transpose(
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Shape:
    w = weight.axes
    batch, area = _channels(input, weight, w[0])
    options = (per_axis(option, len(area)) for option in (stride, padding, output_padding, dilation))
    grown = [
        shapes.spread(size, width.value, step, (pad, pad), gap, extra)
        for size, width, step, pad, extra, gap in zip(area, w[2:], *options)
    ]
    return [*batch, w[1] * groups, *grown]


@rule("convolution")
def aten_convolution(
    input: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    extra: Any,
    groups: int,
) -> Shape:
    if transposed:
        return conv_transpose(input, weight, bias, stride, padding, extra, groups, dilation)
    return conv(input, weight, bias, stride, padding, dilation, groups)


def _pooling(count: int) -> None:
    def max_pool(
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        *_: Any,
        **__: Any,
    ) -> Shape:
        x, kernel = input.ranked(count + 1, count + 2), sizes(per_axis(kernel_size, count))
        return x[:-count] + _slid(x[-count:], kernel, stride or kernel_size, padding, dilation, ceil_mode)

    def avg_pool(
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        *_: Any,
        **__: Any,
    ) -> Shape:
        return max_pool(input, kernel_size, stride, padding, 1, ceil_mode)

    def adaptive(input: Tensor, output_size: Any, *_: Any, **__: Any) -> Shape:
        x = input.axes
        wanted = output_size if type(output_size) in (list, tuple) else [output_size] * count
        return x[:-count] + [size if n is None else Size(n) for size, n in zip(x[-count:], wanted)]

    rule(f"max_pool{count}d max_pool{count}d_with_indices")(max_pool)
    rule(f"avg_pool{count}d")(avg_pool)
    rule(f"adaptive_avg_pool{count}d adaptive_max_pool{count}d")(adaptive)


for _count in (1, 2, 3):
    _pooling(_count)


@rule("interpolate")
def interpolate(input: Tensor, size: Any = None, scale_factor: Any = None, *_: Any, **__: Any) -> Shape:
    x = input.axes
    if size is not None:
        return x[:2] + sizes(per_axis(size, len(x) - 2))
    scales = scale_factor if type(scale_factor) in (list, tuple) else [scale_factor] * (len(x) - 2)
    return x[:2] + [
        Size.derived(int(n.value * scale), "x", n, Size(scale)) for n, scale in zip(x[2:], scales)
    ]


@rule("upsample_nearest1d upsample_nearest2d upsample_linear1d upsample_bilinear2d upsample_bicubic2d")
def upsample(input: Tensor, size: Any, *rest: Any) -> Shape:
    return interpolate(input, size, rest[-1] if rest else None)


@rule("pad constant_pad_nd")
def pad(input: Tensor, pad: Any, *_: Any, **__: Any) -> Shape:
    x, amounts = input.axes, numbers(pad)
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2]), 1):
        x[-axis] = x[-axis] + (before + after)
    return x


@rule("one_hot")
def one_hot(input: Tensor, num_classes: int) -> Shape:
    return [*input.axes, *sizes(num_classes)]


@rule("pixel_shuffle")
def pixel_shuffle(input: Tensor, factor: int) -> Shape:
    *batch, channels, height, width = input.axes
    return [
        *batch,
        divisible(channels, factor * factor, "the channels don't fill whole blocks"),
        height * factor,
        width * factor,
    ]


@rule("batch_norm instance_norm group_norm native_batch_norm_legit_no_training")
def channel_norm(input: Tensor, *args: Any, **kwargs: Any) -> Shape:
    for parameter in (*args, *kwargs.values()):
        if isinstance(parameter, Tensor):
            same(
                input.axes[1], parameter.axes[0], "the input's channels differ from those that the norm takes"
            )
    return input.axes


@rule("layer_norm rms_norm native_layer_norm")
def layer_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor | None = None, *_: Any, **__: Any
) -> Shape:
    wanted = weight.axes if weight else sizes(normalized_shape)
    for size, other in zip(input.axes[::-1], wanted[::-1]):
        same(size, other, f"the input doesn't end in the normalised shape {show(wanted)}")
    return input.axes


@rule("lstm gru rnn_tanh rnn_relu")
def recurrent(input: Tensor, state: Any, *options: Any) -> tuple[Shape, ...]:
    *_, is_bidirectional, _batch_first = options
    states = [tensor.axes for tensor in ([state] if isinstance(state, Tensor) else state)]
    width = options[0][1].axes[1]  # of the first hidden-to-hidden weight
    return [*input.axes[:2], width * (1 + is_bidirectional)], *states


@rule("gru_cell lstm_cell rnn_tanh_cell rnn_relu_cell")
def cell(input: Tensor, state: Any, weight: Tensor, hidden_weight: Tensor, *_: Any) -> Shape:
    (batch, features), width = input.axes, hidden_weight.axes[1]
    same(features, weight.axes[1], "the input's features differ from those that the cell takes")
    for tensor in [state] if isinstance(state, Tensor) else state:
        same(batch, tensor.axes[0], "the input and the state differ in batch size")
        same(tensor.axes[1], width, "the state's width differs from the hidden size")
    return [batch, width]


@rule("pack_padded_sequence")
def pack(input: Tensor, _lengths: Tensor, _batch_first: bool) -> Shape:
    return [Size(None), *input.axes[2:]]


def recurrent_arguments(module: nn.RNNBase, node: Node, wire: Callable[[Any], Wire]) -> list[Any]:
    """A recurrent module checks its arguments itself, outside any operator. This is what it compares."""
    given = dict(zip(("input", "hx"), node.args)) | dict(node.kwargs)
    layers = module.num_layers * (1 + module.bidirectional)
    widths = [module.proj_size or module.hidden_size, module.hidden_size]
    weight = [wire(tensor) for tensor in module.parameters()][:1]
    input = given.get("input")
    if type(input) is tuple:  # A packed sequence has its data first, and no batch axis to compare.
        return [input[0], (), weight, False, layers, widths]
    return [input, given.get("hx"), weight, module.batch_first, layers, widths]


@rule("rnn_module")
def recurrent_module(
    input: Tensor, state: Any, weight: list[Tensor], batch_first: bool, layers: int, widths: list[int]
) -> None:
    x = input.ranked(2, 3)
    same(x[-1], weight[0].axes[1], "the input's features differ from those that the layer takes")
    for tensor, width in zip([state] if isinstance(state, Tensor) else state, widths):
        hidden = tensor.ranked(len(x))
        same(hidden[0], layers, "the state needs a slice for each layer and direction")
        if len(x) == 3:
            same(x[not batch_first], hidden[1], "the input and the state differ in batch size")
        same(hidden[-1], width, "the state's width differs from the hidden size")


@rule("binary_cross_entropy binary_cross_entropy_with_logits")
def binary_loss(input: Tensor, target: Tensor, *_: Any, **__: Any) -> Shape:
    complaint = f"the input is {show(input.axes)}, but the target is {show(target.axes)}"
    if len(input.axes) != len(target.axes):
        raise Clash(complaint, (0, "rank"), (1, "rank"))
    return [same(a, b, complaint) for a, b in zip(input.axes, target.axes)]


@rule("cross_entropy nll_loss cross_entropy_loss nll_loss_nd")
def class_loss(input: Tensor, target: Tensor, weight: Tensor | None = None, *_: Any, **__: Any) -> Shape:
    x = input.axes
    if weight:
        same(x[len(x) > 1], weight.axes[0], "the scores and the class weights differ in number of classes")
    wanted = x if target.value.dtype[0] in "fb" else [*x[:1], *x[2:]] if len(x) > 1 else []
    complaint = f"scores {show(x)} need a target {show(wanted)}, not {show(target.axes)}"
    if len(wanted) != len(target.axes):
        raise Clash(complaint, (0, "rank"), (1, "rank"))
    return [same(a, b, complaint) for a, b in zip(wanted, target.axes)]
