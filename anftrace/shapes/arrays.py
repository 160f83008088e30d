"""The shape rules that every array library agrees on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from anftrace.shapes.sizes import (
    SAME,
    Clash,
    Shape,
    Size,
    Source,
    agreed,
    differ,
    product,
    same,
    total,
)


def show(shape: Iterable[object]) -> str:
    return f"[{','.join('?' if size is None else str(size) for size in shape)}]"


def axis_in(axis: int, rank: int, operand: int = 0) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise Clash(f"axis {axis} is out of range for rank {rank}", (operand, "rank"))
    return axis % rank


def distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    found = [axis_in(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise Clash(f"axes {show(axes)} name an axis twice")
    return found


def broadcast(*shapes: Shape) -> Shape:
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        column = [shape[axis] for shape in shapes if len(shape) >= -axis]
        deciding = [size for size in column if size.value != 1] or column
        size = agreed(deciding)
        if len(deciding) > 1:
            if other := next((other for other in deciding if differ(size, other)), None):
                both = " and ".join(show(shape) for shape in shapes if len(shape) >= -axis)
                message = f"shapes {both} don't broadcast: {size} vs {other}"
                raise Clash(message, size.parts[0], other, code="shape.broadcast")
            # Either of two different symbols may be the 1 that is stretched.
            if size.number is None and any(other.value != size.value for other in deciding):
                size = Size(None, None, SAME, deciding)
        result.append(size)
    return result


def stretch(shape: Shape, onto: Shape, what: str, operand: int) -> None:
    """Check that `shape` broadcasts to `onto` without growing it."""
    if len(shape) > len(onto):
        raise Clash(f"{what} has rank {len(shape)}, too many axes for {show(onto)}", (operand, "rank"))
    for size, wanted in zip(reversed(shape), reversed(onto)):
        if size.value != 1 and differ(size, wanted):
            message = f"{what} {show(shape)} doesn't broadcast to {show(onto)}: {size} vs {wanted}"
            raise Clash(message, size, wanted)


def matmul(a: Shape, b: Shape, operands: tuple[int, int] = (0, 1)) -> Shape:
    for operand, shape in zip(operands, (a, b)):
        if not shape:
            raise Clash("a matrix product can't take a scalar", (operand, "rank"))
    same(a[-1], b[-2] if len(b) > 1 else b[0], "inner dimensions differ")
    return [*broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else [])]


def concat(shapes: Sequence[Shape], axis: int) -> Shape:
    """Join operands 0, 1, ... along an axis."""
    first = shapes[0]
    for operand, shape in enumerate(shapes):
        if len(shape) != len(first):
            raise Clash(f"ranks differ: {len(first)} vs {len(shape)}", (0, "rank"), (operand, "rank"))
    axis = axis_in(axis, len(first))
    result = []
    for index, column in enumerate(zip(*shapes)):
        size = total(column) if index == axis else agreed(column)
        if index != axis and (other := next((other for other in column if differ(size, other)), None)):
            same(size.parts[0], other, f"can't join along axis {axis}, as sizes differ on axis {index}")
        result.append(size)
    return result


def transpose(shape: Shape, order: Sequence[int]) -> Shape:
    if len(order) != len(shape):
        raise Clash(f"permutation {show(order)} doesn't fit rank {len(shape)}", (0, "rank"))
    return [shape[axis] for axis in distinct_axes(order, len(shape))]


def reduce(shape: Shape, axes: Iterable[int], keep: bool) -> Shape:
    gone = {axis_in(axis, len(shape)) for axis in axes}
    return [Size(1) if axis in gone else size for axis, size in enumerate(shape) if keep or axis not in gone]


def squeeze(shape: Shape, axes: Iterable[int]) -> Shape:
    gone = {axis_in(axis, len(shape)) for axis in axes}
    for axis in sorted(gone):
        if differ(shape[axis], 1):
            raise Clash(f"can't squeeze axis {axis}: its size is {shape[axis]}, not 1", shape[axis])
    return reduce(shape, gone, keep=False)


def unsqueeze(shape: Shape, axes: Sequence[int]) -> Shape:
    result = list(shape)
    for axis in sorted(distinct_axes(axes, len(shape) + len(axes))):
        result.insert(axis, Size(1))
    return result


def reshape(shape: Shape, target: Shape) -> Shape:
    """Reshape operand 0. One size of the target may be -1."""
    free = [index for index, size in enumerate(target) if size.number is not None and size.number < 0]
    if len(free) > 1 or any(target[index].value != -1 for index in free):
        raise Clash(f"target {show(target)} may hold no negative size but one -1", *(target[i] for i in free))
    given = [size for index, size in enumerate(target) if index not in free]
    have, want = product(shape), product(given)
    clash = f"can't reshape {show(shape)} to {show(target)}"
    if not free:
        if differ(have, want):
            raise Clash(
                f"{clash}: {have} element{'s' * (have.value != 1)} vs {want}", *_misfit(shape, target)
            )
        return target
    if (
        have.number is not None
        and want.number is not None
        and (want.number == 0 or have.number % want.number)
    ):
        raise Clash(f"{clash}: {have} elements are not a multiple of {want}", *_misfit(shape, given, free[0]))
    # A size of the target that is a copy of an axis cancels it, even where neither is known.
    rest = list(shape)
    for size in list(given):
        if twin := next((axis for axis in rest if axis is size), None):
            rest.remove(twin)
            given.remove(size)
    # Sizes that stay as they are cancel in the formula. They remain sources, as they may be equal by chance.
    kept: Shape = []
    for end, most in ((0, free[0]), (-1, len(target) - free[0] - 1)):
        for _ in range(most):
            if len(rest) < 2 or not given or not rest[end].number or rest[end].number != given[end].number:
                break
            kept += [rest.pop(end), given.pop(end)]
    filled = also_from(product(rest) // product(given) if given else product(rest), *kept)
    return [filled if index in free else size for index, size in enumerate(target)]


def _misfit(shape: Shape, target: Shape, free: int | None = None) -> list[Size | Source]:
    """What to blame for a reshape: the sizes that are left once the ends that agree are set aside.

    `free` is where a -1 was taken out of the target.
    """
    have, want = list(shape), list(target)
    for _ in range(2 if free is None else 0):
        while match := _matching_start(have, want):
            have, want = have[match[0] :], want[match[1] :]
        have, want = have[::-1], want[::-1]
    for size in () if free is None else reversed(target):
        twin = next((axis for axis in reversed(have) if axis.value == size.value), None)
        if twin and len(have) > 1 and len(want) > 1:
            have.remove(twin)
            want.remove(size)
    is_narrowed = len(have) < len(shape) or len(have) == 1
    have = [size for size in have if size.value != 1] or have
    if free is not None and is_narrowed and (len(have), len(want)) == (2, 1):
        have = have[:1] if target.index(want[0]) < free else have[1:]  # The -1 takes the other.
    return [*(have if is_narrowed and len(have) <= 2 else [(0, "count")]), *(want or target)]


def _matching_start(have: Shape, want: Shape) -> tuple[int, int] | None:
    """The fewest leading sizes of each that hold equally many elements, with some of each left."""
    counts = {product(want[:j]).value: j for j in range(len(want) - 1, 0, -1)}
    return next(
        ((i, counts[n]) for i in range(1, len(have)) if (n := product(have[:i]).value) in counts), None
    )


def slide(
    size: Size,
    kernel: Size | int,
    stride: int = 1,
    pads: tuple[int, int] = (0, 0),
    dilation: int = 1,
    ceil: bool = False,
) -> Size:
    """How many places a window takes along an axis. It may be 0 or less, which not every library refuses."""
    kernel = Size(kernel) if isinstance(kernel, int) else kernel
    if kernel.number is None:
        return Size(None, None, "window", (size, kernel))
    offset = sum(pads) - dilation * (kernel.number - 1) - 1 + stride + (stride - 1 if ceil else 0)
    if ceil:  # The last window must start inside the input or its leading pad.
        offset = min(offset, pads[0] + stride - 1)
    return also_from((size + offset) // stride, kernel)


def also_from(size: Size, *others: Size) -> Size:
    """`size`, which the others helped to decide though its formula doesn't show them."""
    helpers = [other for other in others if other.source or other.parts]
    return Size(size.value, None, "", (size, *helpers)) if helpers else size


def sliced(size: Size, start: int | None, stop: int | None, step: int = 1) -> Size:
    """The length of a Python slice of an axis."""
    if stop is None and step > 0 and (start or 0) >= 0 and (not start or (size.number or 0) >= start):
        return (size - (start or 0) + (step - 1)) // step
    if size.number is None:
        return Size(None, None, "slice", (size,))
    length = len(range(size.number)[start:stop:step])
    if step == 1 and (start or 0) >= 0 and stop is not None and stop < 0 and length:
        return size - (size.number - length)
    return Size(length, None, "slice", (size,))


def einsum(equation: str, operands: Sequence[Shape]) -> Shape:
    left, arrow, right = equation.replace(" ", "").replace("...", ".").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        raise Clash(
            f"`{equation}` has {len(terms)} terms for {len(operands)} operands", code="node.attribute"
        )
    by_letter: dict[str, Shape] = {}
    batches = []
    for operand, (term, shape) in enumerate(zip(terms, operands)):
        front, dots, back = term.partition(".")
        spare = len(shape) - len(front) - len(back)
        if spare < 0 or (spare and not dots):
            raise Clash(f"term `{term.replace('.', '...')}` doesn't fit {show(shape)}", (operand, "rank"))
        batches.append(shape[len(front) : len(front) + spare])
        own: dict[str, Size] = {}
        for letter, size in zip(front + back, shape[: len(front)] + shape[len(front) + spare :]):
            own[letter] = same(own[letter], size, f"the `{letter}` axes differ") if letter in own else size
        for letter, size in own.items():
            by_letter.setdefault(letter, []).append(size)
    sizes = {".": broadcast(*batches)}
    for letter, column in by_letter.items():
        deciding = [size for size in column if size.value != 1] or column
        for other in deciding[1:]:
            same(deciding[0], other, f"the `{letter}` axes differ")
        sizes[letter] = broadcast(*([size] for size in column))
    if not arrow:
        right = "." + "".join(sorted(letter for letter in by_letter if left.count(letter) == 1))
    if unknown := set(right) - sizes.keys():
        raise Clash(f"`{min(unknown)}` in the result of `{equation}` is in no term", code="node.attribute")
    return [size for letter in right for size in sizes[letter]]
