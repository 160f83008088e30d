"""Operations that make, reduce, rearrange and index arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from anftrace import shapes
from anftrace.engines.anf.ir import Array, Name, Record
from anftrace.engines.anf.primitives.arguments import (
    RULES,
    Result,
    Tensor,
    abstract,
    as_tensor,
    dtype_in,
    flag_in,
    ints_in,
    python_int,
    sizes_in,
)
from anftrace.engines.anf.primitives.arithmetic import promote
from anftrace.shapes import (
    Clash,
    Conditions,
    Shape,
    Size,
    Unknown,
    check_index,
    holds,
    indexed,
    product,
    require,
)


@RULES.register("matmul")
def _matmul(a: Any, b: Any, /) -> Result:
    return Tensor(promote(as_tensor(a), as_tensor(b)), shapes.matmul(a.shape, b.shape))


@RULES.register("dot .dot()")
def _dot(a: Any, b: Any, /) -> Result:
    if not (as_tensor(a).shape and 1 <= len(as_tensor(b).shape) <= 2):
        raise Unknown
    return _matmul(a, b)


def _reduce(name: str, /, a: Any, axis: Any = None, *, keepdims: Any = False) -> Result:
    shape, dtype = as_tensor(a).shape, a.dtype
    if (
        (not shape and axis is not None)
        or isinstance(axis, list)
        or (name == "argmax" and isinstance(axis, tuple))
    ):
        raise Unknown
    axes = range(len(shape)) if axis is None else shapes.distinct_axes(ints_in(axis), len(shape))
    if name in ("max", "min", "argmax"):
        for size in (shape[axis] for axis in axes):
            require(size >= 1, f"there is no {name} of an empty axis", size)
    if dtype[0] in "biu":
        total = "u64" if dtype[0] == "u" else "i64"
        dtype = {"sum": total, "max": dtype, "min": dtype}.get(name, "f64")
    return Tensor("i64" if name == "argmax" else dtype, shapes.reduce(shape, axes, flag_in(keepdims)))


for _name in ("sum", "mean", "var", "std", "max", "min", "argmax"):
    RULES.register(f"{_name} .{_name}()")(functools.partial(_reduce, _name))


@RULES.register("reshape")
def _reshape(a: Any, /, shape: Any) -> Result:
    target = sizes_in(shape)
    if any((size.number or 0) < -1 for size in target):  # NumPy reads any negative size as -1.
        raise Unknown
    if any(size.number is None and not holds(size >= 0) for size in target):
        Conditions.note_gap()
    return Tensor(as_tensor(a).dtype, shapes.reshape(a.shape, target))


@RULES.register(".reshape()")
def _reshape_method(a: Any, first: Any, /, *rest: Any) -> Result:
    return _reshape(a, (first, *rest) if rest else first)


@RULES.register("ravel .ravel() .flatten()")
def _ravel(a: Any, /) -> Result:
    return Tensor(as_tensor(a).dtype, [product(a.shape)])


@RULES.register("transpose .T")
def _transpose(a: Any, axes: Any = None) -> Result:
    order = range(len(as_tensor(a).shape))[::-1] if axes is None else ints_in(axes)
    return Tensor(as_tensor(a).dtype, shapes.transpose(a.shape, order))


@RULES.register(".transpose()")
def _transpose_method(a: Any, /, *axes: Any) -> Result:
    return _transpose(a, axes[0] if len(axes) == 1 else axes or None)


@RULES.register("swapaxes .swapaxes()")
def _swapaxes(a: Any, first: Any, second: Any, /) -> Result:
    shape = list(as_tensor(a).shape)
    i, j = (shapes.axis_in(axis, len(shape)) for axis in ints_in((first, second)))
    shape[i], shape[j] = shape[j], shape[i]
    return Tensor(a.dtype, shape)


@RULES.register("expand_dims")
def _expand_dims(a: Any, axis: Any) -> Result:
    return Tensor(as_tensor(a).dtype, shapes.unsqueeze(a.shape, ints_in(axis)))


@RULES.register("squeeze .squeeze()")
def _squeeze(a: Any, axis: Any = None) -> Result:
    if not as_tensor(a).shape or (axis is None and any(size.number is None for size in a.shape)):
        raise Unknown
    axes = [i for i, size in enumerate(a.shape) if size.value == 1] if axis is None else ints_in(axis)
    return Tensor(a.dtype, shapes.squeeze(a.shape, shapes.distinct_axes(axes, len(a.shape))))


def _join(rule: Callable[[list[Shape], int], Shape], /, arrays: Any, axis: Any = False) -> Result:
    if not isinstance(arrays, tuple | list) or not arrays:
        raise Unknown
    tensors = [Tensor(as_tensor(array).dtype, array.shape) for array in arrays]
    [along] = [0] if axis is False else ints_in((axis,))
    return Tensor(promote(*tensors), rule([tensor.shape for tensor in tensors], along))


RULES.register("concatenate")(functools.partial(_join, shapes.concat))
RULES.register("stack")(functools.partial(_join, shapes.stack))


@RULES.register("zeros ones empty")
def _filled(shape: Any, dtype: Any = None) -> Result:
    sizes = sizes_in(shape)
    for size in sizes:
        require(size >= 0, f"a size can't be {size}", size)
    return Tensor("f64" if dtype is None else dtype_in(dtype), sizes)


@RULES.register("zeros_like ones_like")
def _like(a: Any, dtype: Any = None) -> Result:
    return Tensor(as_tensor(a).dtype if dtype is None else dtype_in(dtype), as_tensor(a).sizes)


RULES.register(".astype()")(lambda a, dtype: _like(a, dtype or "float64"))
RULES.register(".copy()")(lambda a: _like(a))


@RULES.register("arange")
def _arange(stop: Any, /, *, dtype: Any = "int64") -> Result:
    [length] = sizes_in((stop,))
    return Tensor(dtype_in(dtype), [length if holds(length >= 0) else length.max(0)])


@RULES.register(".shape shape")
def _shape(a: Any, /) -> Result:
    return tuple(map(python_int, as_tensor(a).shape))


@RULES.register(".size")
def _size(a: Any, /) -> Result:
    return python_int(product(as_tensor(a).shape))


@RULES.register(".ndim")
def _ndim(a: Any, /) -> Result:
    return python_int(Size(len(as_tensor(a).shape)))


@RULES.register(".dtype")
def _dtype_of(a: Any, /) -> Result:
    return Name(f"numpy.{as_tensor(a).dtype}")


@RULES.register("builtins.len")
def _length(a: Any, /) -> Result:
    if isinstance(a, Record):
        start, stop, step = _range_bounds(a)
        if not step.number:
            return python_int(Size(None))
        span = stop - start if step.number > 0 else start - stop
        return python_int(Size(((span + (abs(step.number) - 1)) // abs(step.number)).max(0).value))
    if isinstance(a, tuple | list):
        return python_int(Size(len(a)))
    if not as_tensor(a).shape:
        raise Clash("a scalar has no length", (a.operand, "rank"))
    return python_int(a.shape[0])


def _range_bounds(a: Record) -> Shape:
    return [Size(item.number if isinstance(item, Array) else None) for item in a.items]


@RULES.register("unpack")
def _unpack(a: Any, index: Any, count: Any, /) -> Result:
    [length, wanted] = sizes_in((_length(a), count))
    require(length.equals(wanted), f"can't unpack {length} values into {wanted}", length, code="shape.unpack")
    return _getitem(a, index)


@RULES.register("builtins.range")
def _range(first: Any, second: Any = None, step: Any = None, /) -> Result:
    bounds = [Size(0), *sizes_in((first,))] if second is None else sizes_in((first, second))
    bounds += sizes_in((step,)) if step else [Size(1)]
    require(bounds[2].differs_from(0), "a range's step can't be 0", bounds[2], code="value.zero")
    return Record("range", tuple(abstract(python_int(bound)) for bound in bounds))


@RULES.register("getitem")
def _getitem(a: Any, index: Any, /) -> Result:
    if isinstance(a, Record):  # a range
        start, _, step = _range_bounds(a)
        [position, length] = sizes_in((index, _length(a)))
        check_index(position, length)
        return python_int(Size((start + step * position).value if holds(position >= 0) else None))
    if isinstance(a, tuple | list):
        if isinstance(index, slice):
            return a[_slice(index)]
        check_index(sizes_in((index,))[0], Size(len(a)))
        item: Result = a[ints_in((index,))[0]]
        return item
    if as_tensor(a).sizes is None:
        Conditions.note_gap()
        return Tensor(a.dtype, None)
    keys = index if isinstance(index, tuple) else (index,)
    return Tensor(a.dtype, indexed(a.shape, [_key(key) for key in keys]))


def _key(key: Any) -> Any:
    if not isinstance(key, slice):
        return key if key is None or key is ... else sizes_in((key,))[0]
    bounds = [None if bound is None else sizes_in((bound,))[0] for bound in (key.start, key.stop, key.step)]
    return _slice(key) if all(b is None or b.number is not None for b in bounds) else slice(*bounds)


def _slice(key: slice) -> slice:
    bounds = slice(
        *(None if bound is None else ints_in((bound,))[0] for bound in (key.start, key.stop, key.step))
    )
    if bounds.step == 0:
        raise Clash("a slice step can't be 0", code="value.zero")
    return bounds
