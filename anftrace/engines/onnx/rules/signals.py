"""Fourier transforms."""

from anftrace.engines.onnx.operators.op import Op, rule
from anftrace.shapes import Clash, Shape, Size, Unknown, axis_in, require, same, slide


def _check_components(size: Size, is_onesided: bool) -> None:
    message = f"the last axis must be 1 (real) or 2 (complex), not {size}"
    require(size.equals(1) | size.equals(2), message, size)
    if is_onesided:
        require(size.equals(1), "a one-sided transform needs a real signal, whose last axis is 1", size)


@rule("STFT")
def stft(op: Op) -> Shape:
    is_onesided = bool(op.attr("onesided", 1))
    with op.tolerated(op.rank(0) == 2):
        _check_components(op.axes(0, 3)[2], is_onesided=False)
    with op.tolerated():
        _check_components(op.axes(0)[-1] if op.rank(0) == 3 else Size(1), is_onesided)
    batch, length = op.axes(0)[:2]
    step = op.single(1)
    widths = ([op.axes(2, 1)[0]] if op.has(2) else []) + ([op.single(3)] if op.has(3) else []) or [length]
    width = same(widths[0], widths[-1], "the window and `frame_length` differ")
    require((step >= 1) & (width >= 1), f"frames can't have length {width} and step {step}", step, width)
    require(width <= length, f"a frame is longer than the signal: {width} vs {length}", width, length)
    frames = (length - width) // step + 1 if step.number is None else slide(length, width, step.number)
    return [batch, frames, width // 2 + 1 if is_onesided else width, Size(2)]


@rule("DFT")
def dft(op: Op) -> Shape:
    x = op.axes(0, least=2)
    is_onesided, is_inverse = op.attr("onesided"), op.attr("inverse")
    _check_components(x[-1], is_onesided and not is_inverse)
    axis = op.single(2).number if op.has(2) else op.attr("axis", 1 if op.version < 20 else -2)
    if axis is None or (is_onesided and is_inverse):
        raise Unknown
    if (axis := axis_in(axis, len(x))) == len(x) - 1:
        raise Clash("the last axis holds the real and imaginary parts, and can't be transformed", (0, "rank"))
    length = op.single(1) if op.has(1) else x[axis]
    return [*x[:axis], length // 2 + 1 if is_onesided else length, *x[axis + 1 : -1], Size(2)]
