"""The shape of `x[keys]`."""

from collections.abc import Sequence
from typing import Any

from anftrace.shapes.arrays import sliced
from anftrace.shapes.sizes import Clash, Shape, Size, derived

UNKNOWN_SLICE = object()


def indexed(shape: Shape, keys: Sequence[Any]) -> Shape:
    """A key is None, `...`, a `Size`, a slice of numbers, `UNKNOWN_SLICE`, or an index array's shape."""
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
        elif key is UNKNOWN_SLICE:
            result.append(derived(None, "slice", rest.pop(0)))
        elif isinstance(key, Size):
            check_index(key, rest.pop(0))
        else:
            result, rest = result + key, rest[1:]
    return result + rest


def check_index(index: Size, size: Size) -> None:
    if index.number is not None and size.number is not None and not -size.value <= index.value < size.value:
        raise Clash(f"index {index} is out of range for size {size}", size, index, code="index.range")
