"""Operands as a rule sees them, and the table of rules."""

from __future__ import annotations

from typing import Any, NamedTuple

from anftrace import Value
from anftrace.engines.torch.graph import INTEGERS, Measured
from anftrace.shapes import Clash, RuleSet, Shape, Size, Unknown, axes_of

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
    return [item.size if isinstance(item, Measured) else Size(item) for item in items]


def numbers(*given: Any) -> list[int]:
    return [size.value for size in sizes(*given)]


def per_axis(given: Any, count: int) -> list[int]:
    values = numbers(given)
    return values * count if len(values) == 1 else values
