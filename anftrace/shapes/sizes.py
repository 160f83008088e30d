"""Sizes that remember how they were computed.

A shape rule written on these gives four things at once: the result, the blame when sizes clash, the origin
of each axis of the result, and the conditions on named sizes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from anftrace.shapes.bounds import extreme
from anftrace.shapes.claims import Claim, compared
from anftrace.shapes.conditions import Part, is_surely_at_least, simplified
from anftrace.shapes.expressions import Dim, Expression

SAME = "="  # the operation of a size on which several operands agree
_HEAVIEST = 400  # An expression of more terms and atoms than this is unknown, so that the cost stays bounded.


class Size:
    """A facet of an operand (`source`), the result of an `operation` on `parts`, or a plain constant.

    `+ - * // %` give sizes. `< <= > >=`, `equals` and `differs_from` give claims, for `require` and `holds`.
    """

    __slots__ = ("operation", "parts", "source", "value")

    def __init__(
        self, value: Any, source: Part | None = None, operation: str = "", parts: Sequence[Size] = ()
    ) -> None:
        self.value = value  # a `Dim`; an element of a small tensor may also be a float or a truth
        self.source = source
        self.operation = operation
        self.parts = parts

    @staticmethod
    def derived(value: Any, operation: str, *parts: Size) -> Size:
        """A size computed in a way that the operators don't cover."""
        return Size(value, None, operation, parts)

    @property
    def number(self) -> int | None:
        return self.value if type(self.value) is int else None

    def also_from(self, *others: Size) -> Size:
        """This size, which the others helped to decide though its formula doesn't show them."""
        helpers = [other for other in others if other.source or other.parts]
        return Size(self.value, None, "", (self, *helpers)) if helpers else self

    def __add__(self, other: Size | int) -> Size:
        if isinstance(other, int) and other <= 0:
            return self - -other
        return self._combine("+", other, operator.add)

    def __sub__(self, other: Size | int) -> Size:
        return self if other == 0 else self._combine("-", other, operator.sub)

    def __mul__(self, other: Size | int) -> Size:
        return self if other == 1 else self._combine("x", other, operator.mul)

    def __floordiv__(self, other: Size | int) -> Size:
        return self if other == 1 else self._combine("//", other, operator.floordiv)

    def __mod__(self, other: Size | int) -> Size:
        return self._combine("%", other, operator.mod)

    def min(self, other: Size | int) -> Size:
        return self._combine("min", other, lambda a, b: _extreme("min", a, b))

    def max(self, other: Size | int) -> Size:
        return self._combine("max", other, lambda a, b: _extreme("max", a, b))

    def _combine(self, operation: str, other: Size | int, compute: Callable[[Any, Any], Any]) -> Size:
        other = other if isinstance(other, Size) else Size(other)
        return Size(_computed(compute, self.value, other.value), None, operation, (self, other))

    def equals(self, other: Size | int) -> Claim:
        return compared(self.value, "==", value_of(other))

    def differs_from(self, other: Size | int) -> Claim:
        return compared(self.value, "!=", value_of(other))

    def __ge__(self, other: Size | int) -> Claim:
        return compared(self.value, ">=", value_of(other))

    def __le__(self, other: Size | int) -> Claim:
        return compared(value_of(other), ">=", self.value)

    def __gt__(self, other: Size | int) -> Claim:
        return compared(_computed(operator.sub, self.value, 1), ">=", value_of(other))

    def __lt__(self, other: Size | int) -> Claim:
        return compared(value_of(other), ">=", _computed(operator.add, self.value, 1))

    def __str__(self) -> str:
        return (
            "?" if self.value is None else f"{self.value:g}" if type(self.value) is float else str(self.value)
        )

    def sources(self, *, only_known: bool = False) -> list[Part]:
        """The facets of operands that it was computed from."""
        found: dict[Part, None] = {}
        pending = [self]
        while pending:
            size = pending.pop()
            if size.source and not (only_known and size.value is None):
                found[size.source] = None
            pending += reversed(size.parts)
        return list(found)


Shape = list[Size]


class Unknown(Exception):
    """A rule needs something that isn't known, and so has nothing to say."""


def value_of(size: Size | int) -> Any:
    return size.value if isinstance(size, Size) else size


def as_size(size: Size | int) -> Size:
    return size if isinstance(size, Size) else Size(size)


def axes_of(operand: int, shape: Iterable[Dim | str] | None) -> Shape:
    """The sizes of an operand, in which a text is a named size. Raises `Unknown` if its rank is."""
    if shape is None:
        raise Unknown
    return [
        Size(Expression.named(dim) if isinstance(dim, str) else dim, (operand, axis))
        for axis, dim in enumerate(shape)
    ]


def show(shape: Iterable[object]) -> str:
    return f"[{','.join('?' if size is None else str(size) for size in shape)}]"


def product(sizes: Sequence[Size]) -> Size:
    return _chain(sizes, "x", operator.mul) if sizes else Size(1)


def total(sizes: Sequence[Size]) -> Size:
    return _chain(sizes, "+", operator.add) if sizes else Size(0)


def agreed(sizes: Sequence[Size]) -> Size:
    """One size for several that must be equal: the best known of them, with all as its sources."""
    best = sizes[0]
    if len(sizes) == 1:
        return best
    if type(best.value) is not int:
        best = min(sizes, key=_vagueness)
    return Size(best.value, None, SAME, [best, *[size for size in sizes if size is not best]])


def _vagueness(size: Size) -> int:
    return (
        size.value.weight
        if type(size.value) is Expression
        else 0
        if size.value is not None
        else _HEAVIEST + 1
    )


def _chain(sizes: Sequence[Size], operation: str, compute: Callable[[Any, Any], Any]) -> Size:
    if len(sizes) == 1:
        return sizes[0]
    value = sizes[0].value
    for size in sizes[1:]:
        value = _computed(compute, value, size.value)
    return Size(value, None, operation, sizes)


def _computed(compute: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if a is None or b is None:
        return 0 if compute is operator.mul and (a == 0 or b == 0) else None
    try:
        value = compute(a, b)
    except ZeroDivisionError:
        return None
    return None if type(value) is Expression and value.weight > _HEAVIEST else value


def _extreme(operation: str, a: Any, b: Any) -> Any:
    if type(a) is not Expression and type(b) is not Expression:
        return min(a, b) if operation == "min" else max(a, b)
    return extreme(operation, (simplified(a), simplified(b)), is_surely_at_least)
