"""The same elements in another shape."""

import math
from fractions import Fraction

from anftrace.shapes.claims import Claim, all_of
from anftrace.shapes.conditions import Part, holds
from anftrace.shapes.demands import Clash, require
from anftrace.shapes.expressions import evaluated, names_in
from anftrace.shapes.sizes import Shape, Size, product, show

_HUGE = 10**40  # a size at which rounding and borders no longer show in a ratio
_FINEST_RATIO = 10**9


def reshape(shape: Shape, target: Shape) -> Shape:
    """Reshape operand 0. One size of the target may be -1."""
    free = [index for index, size in enumerate(target) if size.number is not None and size.number < 0]
    if len(free) > 1 or any(target[index].value != -1 for index in free):
        raise Clash(f"target {show(target)} may hold no negative size but one -1", *(target[i] for i in free))
    given = [size for index, size in enumerate(target) if index not in free]
    have, want = product(shape), product(given)
    if not free:
        if (fits := have.equals(want)) is not True:
            counts = f"{have} element{'' if have.value == 1 else 's'} vs {want}"
            message = f"can't reshape {show(shape)} to {show(target)}: {counts}"
            require(_axis_by_axis(shape, target, fits), message, *_misfit(shape, target))
        return target
    if (fits := all_of([*(size >= 1 for size in given), _divides(given, shape)])) is not True:
        counts = f"{have} elements are not a multiple of {want}"
        require(
            fits, f"can't reshape {show(shape)} to {show(target)}: {counts}", *_misfit(shape, given, free[0])
        )
    filled = _filled(list(shape), given, before=free[0])
    return [filled if index in free else size for index, size in enumerate(target)]


def _divides(given: Shape, shape: Shape) -> Claim:
    """Equal sizes cancel first: once `(H + 1) * W` is multiplied out, its factors are hard to find."""
    rest, divisors = list(shape), []
    for size in given:
        if twin := next((axis for axis in rest if axis.value is not None and axis.value == size.value), None):
            rest.remove(twin)
        else:
            divisors.append(size)
    return (product(rest) % product(divisors)).equals(0)


def _filled(shape: Shape, given: Shape, before: int) -> Size:
    """What a -1 stands for, when `before` of the `given` sizes come before it. Uses both lists up."""
    after = len(given) - before
    # A size of the target that is a copy of an axis cancels it, even where neither is known.
    for size in list(given):
        if size in shape:
            shape.remove(size)
            given.remove(size)
    # Sizes that stay as they are cancel in the formula. They remain sources, as they may be equal by chance.
    kept: Shape = []
    for end, most in ((0, before), (-1, after)):
        for _ in range(most):
            if len(shape) < 2 or not given or not shape[end].value or shape[end].value != given[end].value:
                break
            kept += [shape.pop(end), given.pop(end)]
    return (product(shape) // product(given) if given else product(shape)).also_from(*kept)


def _axis_by_axis(shape: Shape, target: Shape, whole: Claim) -> Claim:
    """`whole`, the claim that the counts are equal, as one claim for each name where that says the same.

    `[H,W]` to `[H//7,7,W//7,7]` needs `H % 7 == 0` and `W % 7 == 0`: rounding down only loses elements, so
    neither axis can make up for the other.
    """
    if isinstance(whole, bool) or any(size.value is None for size in (*shape, *target)):
        return whole
    groups: list[frozenset[str]] = []
    for names in filter(None, (names_in(size.value) for size in (*shape, *target))):
        apart = [group for group in groups if group.isdisjoint(names)]
        groups = [*apart, names.union(*(group for group in groups if group not in apart))]
    have, want = (
        math.prod(size.value for size in side if size.number is not None) for side in (shape, target)
    )
    pairs = []
    for group in groups:
        a, b = (product([size for size in side if names_in(size.value) & group]) for side in (shape, target))
        try:
            counts = (evaluated(size.value, dict.fromkeys(group, _HUGE)) for size in (a, b))
            ratio = Fraction(*counts).limit_denominator(_FINEST_RATIO)
        except (ZeroDivisionError, TypeError):
            return whole
        have, want = have * ratio.numerator, want * ratio.denominator
        pairs.append((a * ratio.denominator, b * ratio.numerator))
    if have == want != 0 and holds(all_of((a >= 1) & (a >= b) & (b >= 0) for a, b in pairs)):
        return all_of(a.equals(b) for a, b in pairs)
    return whole


def _misfit(shape: Shape, target: Shape, free: int | None = None) -> list[Size | Part]:
    """What to blame for a reshape: the sizes that are left once the ends that agree are set aside.

    `free` is where a -1 was taken out of the target.
    """
    have, want = list(shape), list(target)
    for _ in range(2 if free is None else 0):
        while match := _matching_start(have, want):
            have, want = have[match[0] :], want[match[1] :]
        have, want = have[::-1], want[::-1]
    # Only a size in the same place is kept by the reshape. One that is equal elsewhere is so by chance.
    for end, most in () if free is None else ((0, free), (-1, len(target) - free)):
        for _ in range(most):
            if len(have) < 2 or len(want) < 2 or have[end].value != want[end].value:
                break
            del have[end], want[end]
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
