"""Indices and slices, as Python has them."""

from collections.abc import Sequence
from typing import Any

from anftrace.shapes.claims import UNSURE
from anftrace.shapes.conditions import holds, record
from anftrace.shapes.demands import Clash, require
from anftrace.shapes.sizes import Shape, Size, as_size


def indexed(shape: Shape, keys: Sequence[Any]) -> Shape:
    """The shape of `x[keys]`. A key is None, `...`, a `Size`, a slice of sizes, or an index array's shape."""
    if sum(key is ... for key in keys) > 1:
        raise Clash("an index can hold only one `...`", code="index.range")
    taken = sum(key is not None and key is not ... for key in keys)
    if taken > len(shape):
        raise Clash(f"{taken} indices are too many for rank {len(shape)}", (0, "rank"), code="index.range")
    result: Shape = []
    rest, untouched = list(shape), len(shape) - taken
    for key in keys:
        if key is None:
            result.append(Size(1))
        elif key is ...:
            result, rest = result + rest[:untouched], rest[untouched:]
        elif isinstance(key, slice):
            result.append(sliced(rest.pop(0), key.start, key.stop, key.step or 1))
        elif isinstance(key, Size):
            check_index(key, rest.pop(0))
        else:
            result, rest = result + key, rest[1:]
    return result + rest


def check_index(index: Size, size: Size) -> None:
    """Demand that an index, which counts from the end if it is negative, lies inside an axis."""
    if (fits := (index < size) & (index + size >= 0)) is not True:
        message = f"index {index} is out of range for size {size}"
        require(fits, message, index, size, code="index.range")


def sliced(size: Size, start: Size | int | None, stop: Size | int | None, step: Size | int = 1) -> Size:
    """The length of a slice of an axis. A bound that lies outside the axis is clamped to it."""
    first, last = (None if bound is None else as_size(bound) for bound in (start, stop))
    stride = as_size(step)
    bounds = [bound for bound in (first, last, stride) if bound is not None]
    if not stride.number:
        record(UNSURE)
        return Size.derived(None, "slice", size).also_from(*bounds)
    length = _length(size, first, last, stride.number)
    # The plainest formula that gives this length is the one to tell the story with.
    offset = (first.value if first else 0) if stride.number > 0 else None
    if last is None and type(offset) is int and offset >= 0:
        to_the_end = (size - offset + (stride.number - 1)) // stride.number
        if to_the_end.value == length:
            return to_the_end if to_the_end is size else to_the_end.also_from(*bounds)
    if stride.number == 1 and last and length:
        if type(offset) is int and last.number is not None and offset >= 0 > last.number:
            plain = size - (offset - last.number)
        else:
            plain = last - first if first and offset != 0 else last
        if plain.value == length and plain.sources():
            return plain.also_from(*bounds, size)
    return Size.derived(length, "slice", size).also_from(*bounds)


def _length(size: Size, start: Size | None, stop: Size | None, step: int) -> Any:
    numbers = [None if bound is None else bound.number for bound in (start, stop)]
    if size.number is not None and all(b is None or b.number is not None for b in (start, stop)):
        first, last, _ = slice(numbers[0], numbers[1], step).indices(max(size.number, 0))
        return max(-((first - last) // step), 0)
    low, high = (Size(0), size) if step > 0 else (Size(-1), size - 1)

    def clamped(bound: Size | None, default: Size) -> Size:
        if bound is None:
            return default
        if holds(bound >= 0):
            return bound.min(high)
        if holds(bound < 0):
            return (size + bound).max(low)
        record(UNSURE)  # Counting from the front or from the end is a jump that no formula has.
        return Size(None)

    if step > 0:
        span = clamped(stop, high) - clamped(start, low)
    else:
        span = clamped(start, high) - clamped(stop, low)
    return ((span + (abs(step) - 1)) // abs(step)).max(0).value
