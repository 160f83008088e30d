"""Operands as a rule sees them, and the table of rules."""

from __future__ import annotations

from typing import Any, NamedTuple

from anftrace import Value
from anftrace.engines.torch.ir.integers import INTEGERS, size_of
from anftrace.shapes import Clash, RuleSet, Shape, Unknown, at_least, axes_of

# A rule takes the operator's own arguments, and returns the shape of its result or of each result.
RULES: RuleSet[Shape | tuple[Shape, ...] | None] = RuleSet()
rule = RULES.register


class Tensor(NamedTuple):
    operand: int
    value: Value

    @property
    def axes(self) -> Shape:
        return axes_of(self.operand, self.value.shape)

    def ranked(self, *ranks: int) -> Shape:
        if len(self.axes) not in ranks:
            wanted = " or ".join(map(str, ranks))
            raise Clash(
                f"{self.value} has rank {len(self.axes)}, but must have rank {wanted}", (self.operand, "rank")
            )
        return self.axes


def sizes(*given: Any) -> Shape:
    """Integers that may come one by one or in a list."""
    items = given[0] if len(given) == 1 and type(given[0]) in (list, tuple) else given
    if not all(type(item) in INTEGERS for item in items):
        raise Unknown
    return [size_of(item) for item in items]


def numbers(*given: Any) -> list[int]:
    found = [size.number for size in sizes(*given)]
    if None in found:
        raise Unknown
    return [number or 0 for number in found]


def per_axis(given: Any, count: int) -> list[int]:
    values = numbers(given)
    return values * count if len(values) == 1 else values


def sizes_per_axis(given: Any, count: int) -> Shape:
    found = sizes(given)
    return found * count if len(found) == 1 else found


def filled(shape: Shape) -> Shape:
    """The axes, of which none may be empty."""
    for size in shape:
        at_least(size, 1, "an axis is empty")
    return shape


def lengths(shape: Shape) -> Shape:
    """The axes of a result, of which none may be negative."""
    for size in shape:
        at_least(size, 0, "a size is negative")
    return shape
