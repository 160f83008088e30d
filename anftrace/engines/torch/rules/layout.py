"""Elementwise operators, reductions, and those that rearrange or index."""

from __future__ import annotations

from typing import Any

from anftrace import Value, shapes
from anftrace.engines.torch.graph import INTEGERS, Node
from anftrace.engines.torch.rules.table import Tensor, numbers, rule, sizes
from anftrace.shapes import Clash, Shape, Size, Unknown, axes_of, axis_in, indexed, product, same, total


@rule("pointwise where masked_fill floor_divide complex isclose mse_loss l1_loss smooth_l1_loss")
def pointwise(*args: Any, **kwargs: Any) -> Shape:
    return shapes.broadcast(*(a.axes for a in (*args, *kwargs.values()) if isinstance(a, Tensor)))


@rule("""alias bfloat16 bool clone contiguous copy cpu cumprod cumsum data detach double dropout dropout1d
    dropout2d dropout3d elu empty_like fill flip float full_like gelu half hardsigmoid hardswish hardtanh int
    leaky_relu lift_fresh_copy log_softmax long mish normalize ones_like prelu rand_like randn_like relu6 roll
    scatter scatter_add selu silu softmax softplus sort argsort to to_copy tril triu type type_as
    weight_norm zeros_like""")
def like_input(input: Tensor, *_: Any, **__: Any) -> Shape:
    return input.axes


@rule("empty full ones rand randn zeros")
def make(size: Any, *rest: Any, **_: Any) -> Shape:
    return sizes(size, *rest) if type(size) in INTEGERS else sizes(size)


@rule("new_zeros new_ones new_full new_empty")
def make_like(_like: Tensor, *args: Any, **kwargs: Any) -> Shape:
    return make(*args, **kwargs)


@rule("arange")
def arange(first: int, last: int | None = None, **_: Any) -> Shape:
    start, end = sizes(0, first) if last is None else sizes(first, last)
    return [end if start.value == 0 else end - start]


@rule("sum mean prod amax amin max min argmax argmin any all std var logsumexp")
def reduce(input: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> Shape:
    if isinstance(dim, Tensor):
        return pointwise(input, dim)
    return shapes.reduce(input.axes, range(len(input.axes)) if dim is None else numbers(dim), keepdim)


@rule("view reshape unsafe_view")
def reshape(input: Tensor, *given: Any, shape: Any = None) -> Shape:
    return shapes.reshape(input.axes, sizes(*given or [shape]))


@rule("view_as reshape_as")
def reshape_as(input: Tensor, other: Tensor) -> Shape:
    return shapes.reshape(input.axes, other.axes)


@rule("flatten ravel")
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Shape:
    x = input.axes or [Size(1)]
    first, last = axis_in(start_dim, len(x)), axis_in(end_dim, len(x))
    return [*x[:first], product(x[first : last + 1]), *x[last + 1 :]]


@rule("unflatten")
def unflatten(input: Tensor, dim: int, parts: Any) -> Shape:
    x, axis = input.axes, axis_in(dim, len(input.axes))
    return [*x[:axis], *shapes.reshape([x[axis]], sizes(parts)), *x[axis + 1 :]]


@rule("permute")
def permute(input: Tensor, *order: Any, dims: Any = None) -> Shape:
    return shapes.transpose(input.axes, numbers(*order or [dims]))


@rule("transpose swapaxes swapdims mT mH")
def transpose(input: Tensor, dim0: int = -2, dim1: int = -1) -> Shape:
    x = input.axes
    a, b = axis_in(dim0, len(x)), axis_in(dim1, len(x))
    x[a], x[b] = x[b], x[a]
    return x


@rule("T t H numpy_T")
def reverse(input: Tensor) -> Shape:
    return input.axes[::-1]


@rule("movedim moveaxis")
def move(input: Tensor, source: int, destination: int) -> Shape:
    x = input.axes
    x.insert(axis_in(destination, len(x)), x.pop(axis_in(source, len(x))))
    return x


@rule("squeeze")
def squeeze(input: Tensor, dim: Any = None) -> Shape:
    x = input.axes
    named = range(len(x)) if dim is None else numbers(dim)
    return shapes.squeeze(x, [axis for axis in named if x[axis_in(axis, len(x))].value == 1])


@rule("unsqueeze")
def unsqueeze(input: Tensor, dim: int) -> Shape:
    return shapes.unsqueeze(input.axes, [dim])


@rule("expand broadcast_to expand_as")
def expand(input: Tensor, *given: Any) -> Shape:
    x, target = input.axes, given[0].axes if isinstance(given[0], Tensor) else sizes(*given)
    added = len(target) - len(x)
    target = [x[i - added] if size.value == -1 and i >= added else size for i, size in enumerate(target)]
    shapes.stretch(x, target, "the tensor", 0)
    return shapes.broadcast(x, target)


@rule("repeat tile")
def repeat(input: Tensor, *given: Any) -> Shape:
    times, x = numbers(*given), input.axes
    x = [Size(1)] * (len(times) - len(x)) + x
    return [size * count for size, count in zip(x, [1] * (len(x) - len(times)) + times)]


@rule("repeat_interleave")
def repeat_each(input: Tensor, repeats: int, dim: int, **_: Any) -> Shape:
    x = input.axes
    x[dim] = x[dim] * numbers(repeats)[0]
    return x


@rule("cat concat concatenate")
def cat(tensors: list[Tensor], dim: int = 0) -> Shape:
    return shapes.concat([tensor.axes for tensor in tensors if tensor.value.shape != (0,)], dim)


@rule("stack")
def stack(tensors: list[Tensor], dim: int = 0) -> Shape:
    return shapes.stack([tensor.axes for tensor in tensors], dim)


@rule("split split_with_sizes")
def split(input: Tensor, split_size: Any, dim: int = 0) -> tuple[Shape, ...]:
    x, axis = input.axes, axis_in(dim, len(input.axes))
    parts = sizes(split_size)
    if type(split_size) in INTEGERS:
        whole, rest = divmod(x[axis].value, parts[0].value)
        parts = parts * whole + [x[axis] - parts[0] * whole] * bool(rest)
    same(x[axis], total(parts), f"axis {axis} and the sum of the split sizes differ")
    return tuple([*x[:axis], part, *x[axis + 1 :]] for part in parts)


@rule("chunk")
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Shape, ...]:
    x, axis = input.axes, axis_in(dim, len(input.axes))
    each = (x[axis] + (chunks - 1 if x[axis].value % chunks else 0)) // chunks
    whole, rest = divmod(x[axis].value, each.value)
    parts = [each] * whole + [Size.derived(rest, "%", x[axis], each)] * bool(rest)
    return tuple([*x[:axis], part, *x[axis + 1 :]] for part in parts)


@rule("unbind")
def drop_axis(input: Tensor, dim: int = 0) -> Shape:
    return shapes.reduce(input.axes, [dim], keep=False)


@rule("select")
def select(input: Tensor, dim: int, index: int) -> Shape:
    shapes.check_index(sizes(index)[0], input.axes[axis_in(dim, len(input.axes))])
    return drop_axis(input, dim)


@rule("slice")
def slice_axis(input: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Shape:
    x = input.axes
    x[dim] = shapes.sliced(x[dim], start, None if end is None or end >= 2**62 else end, step)
    return x


@rule("narrow topk index_select")
def resize_axis(input: Tensor, first: Any, second: Any = -1, length: Any = None, **options: Any) -> Shape:
    x = input.axes
    if isinstance(second, Tensor):
        x[first] = product(second.axes)
    elif type(length) in INTEGERS:
        [x[first]] = sizes(length)
    else:
        x[options.get("dim", second)] = Size(first)
    return x


@rule("gather")
def gather(input: Tensor, dim: int, index: Tensor, **_: Any) -> Shape:
    x = input.axes
    for axis, (size, room) in enumerate(zip(index.ranked(len(x)), x)):
        if axis != axis_in(dim, len(x)) and size.value > room.value:
            raise Clash(f"the index is longer than the input on axis {axis}: {size} vs {room}", size, room)
    return index.axes


@rule("getitem")
def getitem(input: Tensor, index: Any) -> Shape:
    keys = index if type(index) is tuple else (index,)
    if sum(isinstance(key, Tensor) for key in keys) > 1 or any(
        getattr(key, "value", None) and key.value.dtype == "bool" for key in keys
    ):
        raise Unknown
    return indexed(input.axes, [key.axes if isinstance(key, Tensor) else _basic(key) for key in keys])


def _basic(key: Any) -> Any:
    if isinstance(key, slice) and ... in (key.start, key.stop, key.step):
        raise Unknown
    if type(key) in INTEGERS:
        return Size(int(key))
    if key is None or key is ... or type(key) is slice:
        return key
    raise Unknown


@rule("setitem")
def setitem(input: Tensor, index: Any, values: Tensor) -> None:
    room = getitem(input, index)
    shapes.stretch(values.axes[-len(room) :] if room else [], room, "the value", values.operand)


def misfit(values: Value, room: Value, node: Node) -> Clash | None:
    """The clash, if the last operand of `node` can't be stored into a selection of this shape."""
    operand = len(node.operands) - 1
    given = axes_of(operand, values.shape)
    while given and given[0].value == 1:
        given = given[1:]
    try:
        shapes.stretch(given, [Size(size) for size in room.shape or ()], "the value", operand)
    except Clash as clash:
        clash.code = "shape.index_put"
        return clash
    return None
