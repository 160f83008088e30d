"""Convolution, pooling, resizing and padding."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

from anftrace import shapes
from anftrace.engines.torch.rules.table import Tensor, filled, lengths, per_axis, rule, sizes, sizes_per_axis
from anftrace.shapes import Shape, Size, Unknown, at_least, divisible, require, same

_FINEST_SCALE = 1024


def _slid(area: Shape, kernel: Shape, stride: Any, padding: Any, dilation: Any, ceil: bool = False) -> Shape:
    count = len(filled(area))
    steps = zip(area, kernel, per_axis(stride, count), per_axis(padding, count), per_axis(dilation, count))
    return [shapes.slide(size, width, step, (pad, pad), gap, ceil) for size, width, step, pad, gap in steps]


def _channels(input: Tensor, weight: Tensor, wanted: Size) -> tuple[Shape, Shape]:
    """The batch axis, if there is one, and the spatial axes."""
    count = len(weight.axes) - 2
    x = input.ranked(count + 1, count + 2)
    same(x[-count - 1], wanted, "the input's channels differ from those that the kernel takes")
    return x[: -count - 1], filled(x[-count:])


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
        shapes.spread(size, width.value, step, (pad, pad), gap, extra, least=0)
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
        x, kernel = input.ranked(count + 1, count + 2), sizes_per_axis(kernel_size, count)
        filled([x[-count - 1]])
        if not any(per_axis(padding, count)) and [k.value for k in kernel] == [n.value for n in x[-count:]]:
            stride = 1  # The window takes one place, whatever the stride.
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
        shape = max_pool(input, kernel_size, stride, padding, 1, ceil_mode)
        for size, width in zip(input.axes[-3:], sizes_per_axis(kernel_size, 3)) if count == 3 else ():
            at_least(size, width, "the input is smaller than the window")
        return shape

    def adaptive(input: Tensor, output_size: Any, *_: Any, **__: Any) -> Shape:
        x = input.axes
        wanted = output_size if type(output_size) in (list, tuple) else [output_size] * count
        return x[:-count] + [
            size if n is None else sizes(n)[0] for size, n in zip(filled(x[-count:]), wanted)
        ]

    rule(f"max_pool{count}d max_pool{count}d_with_indices")(max_pool)
    rule(f"avg_pool{count}d")(avg_pool)
    rule(f"adaptive_avg_pool{count}d adaptive_max_pool{count}d")(adaptive)


for _count in (1, 2, 3):
    _pooling(_count)


@rule("interpolate")
def interpolate(input: Tensor, size: Any = None, scale_factor: Any = None, *_: Any, **__: Any) -> Shape:
    x = input.axes
    filled(x[1:])
    if size is not None:
        return x[:2] + filled(sizes_per_axis(size, len(x) - 2))
    scales = scale_factor if type(scale_factor) in (list, tuple) else [scale_factor] * (len(x) - 2)
    return x[:2] + filled([_scaled(size, scale) for size, scale in zip(x[2:], scales)])


def _scaled(size: Size, scale: float) -> Size:
    if size.number is not None:
        return Size.derived(int(size.number * scale), "x", size, Size(scale))
    ratio = Fraction(scale)
    if ratio.denominator > _FINEST_SCALE:  # No formula rounds as a float such as 0.1 does.
        raise Unknown
    return size * ratio.numerator // ratio.denominator


@rule("upsample_nearest1d upsample_nearest2d upsample_linear1d upsample_bilinear2d upsample_bicubic2d")
def upsample(input: Tensor, size: Any, *rest: Any) -> Shape:
    return interpolate(input, size, rest[-1] if rest else None)


@rule("pad constant_pad_nd")
def pad(input: Tensor, pad: Any, mode: Any = "constant", *_: Any, **__: Any) -> Shape:
    x, amounts = input.axes, sizes(pad)
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2]), 1):
        size, both = x[-axis], before + after
        x[-axis] = size + (both if both.number is None or both.sources() else both.number)
        if mode in ("reflect", "replicate", "circular"):
            filled([size, x[-axis]])
        else:
            lengths([size + before.min(0) + after.min(0)])
        for amount in (before, after) if mode in ("reflect", "circular") else ():
            complaint = f"a {mode} pad of {amount} is too wide for an axis of {size}"
            require(amount < size if mode == "reflect" else amount <= size, complaint, size, amount)
    return x


@rule("unfold")
def unfold(input: Tensor, *args: Any, **options: Any) -> Shape:
    """The method slides along one axis. The function has options by name, and takes an image's patches."""
    x = input.axes
    if "dilation" not in options:
        dim, width, step = args
        x[dim] = shapes.slide(x[dim], sizes(width)[0], per_axis(step, 1)[0])
        return [*x, *sizes(width)]
    kernel = sizes_per_axis(args[0], 2)
    places = _slid(x[-2:], kernel, options["stride"], options["padding"], options["dilation"])
    return [*x[:-3], shapes.product([x[-3], *kernel]), shapes.product(places)]


@rule("pixel_unshuffle")
def pixel_unshuffle(input: Tensor, factor: int) -> Shape:
    *batch, channels, height, width = input.axes
    area = [divisible(size, factor, "the image doesn't divide into blocks") for size in (height, width)]
    return [*batch, channels * (factor * factor), *area]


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


@rule("grid_sample grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(input: Tensor, grid: Tensor, *_: Any, **__: Any) -> Shape:
    x = input.ranked(4, 5)
    batch, *area, coordinates = grid.ranked(len(x))
    same(coordinates, len(x) - 2, "the grid needs a coordinate for each spatial axis")
    filled(x[2:])
    return [same(x[0], batch, "the input and the grid differ in batch size"), x[1], *area]


@rule("stft")
def stft(input: Tensor, n_fft: int, hop_length: int | None = None, **options: Any) -> Shape:
    *batch, samples = filled(input.ranked(1, 2))
    [width] = sizes(n_fft)
    window, length = options.get("window"), options.get("win_length")
    if window:
        wanted = width if length is None else sizes(length)[0]
        same(window.ranked(1)[0], wanted, "the window's length differs from `win_length`")
    half = per_axis(n_fft, 1)[0] // 2
    margin = half if options["center"] else 0
    if margin and options["pad_mode"] == "reflect":
        at_least(samples, margin + 1, "the signal is too short to be reflected by half of `n_fft`")
    frames = shapes.slide(samples, width, per_axis(hop_length or half // 2, 1)[0], (margin, margin))
    is_complex = any(tensor.value.dtype[0] == "c" for tensor in (input, window) if tensor)
    is_onesided = not is_complex if options.get("onesided") is None else options["onesided"]
    pair = [Size(2)] if options.get("return_complex") is False else []
    return [*batch, width // 2 + 1 if is_onesided else width, frames, *pair]
