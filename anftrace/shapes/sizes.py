"""Sizes that remember how they were computed.

A shape rule written on these gives three things at once: the result, the blame when sizes clash, and the
origin of each axis of the result.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from anftrace import Facet
from anftrace.shapes import symbols

Source = tuple[int, Facet]
SAME = "="  # the operation of a size on which several operands agree


class Size:
    """A facet of an operand (`source`), the result of an `operation` on `parts`, or a plain constant."""

    __slots__ = ("operation", "parts", "source", "value")

    def __init__(
        self, value: Any, source: Source | None = None, operation: str = "", parts: Sequence[Size] = ()
    ) -> None:
        self.value = value  # a number, a symbol, or None
        self.source = source
        self.operation = operation
        self.parts = parts

    @property
    def number(self) -> int | None:
        return self.value if type(self.value) is int else None

    def __add__(self, other: Size | int) -> Size:
        if isinstance(other, int) and other <= 0:
            return self - -other
        return self._combine("+", other, symbols.add)

    def __sub__(self, other: Size | int) -> Size:
        return self if other == 0 else self._combine("-", other, symbols.subtract)

    def __mul__(self, other: Size | int) -> Size:
        return self if other == 1 else self._combine("x", other, symbols.multiply)

    def __floordiv__(self, other: Size | int) -> Size:
        return self if other == 1 else self._combine("//", other, symbols.divide)

    def _combine(self, operation: str, other: Size | int, compute: Any) -> Size:
        other = other if isinstance(other, Size) else Size(other)
        return Size(compute(self.value, other.value), None, operation, (self, other))

    def __str__(self) -> str:
        return (
            "?" if self.value is None else f"{self.value:g}" if type(self.value) is float else str(self.value)
        )

    def sources(self, *, only_known: bool = False) -> list[Source]:
        found: dict[Source, None] = {}
        pending = [self]
        while pending:
            size = pending.pop()
            if size.source and not (only_known and size.value is None):
                found[size.source] = None
            pending += reversed(size.parts)
        return list(found)


Shape = list[Size]


class Clash(Exception):
    """A rule's verdict that its operands can't work. `blame` holds sizes, or pairs of operand and facet."""

    def __init__(self, message: str, *blame: Size | Source, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.blame: list[Source] = []
        for item in blame:
            self.blame += item.sources(only_known=True) if isinstance(item, Size) else [item]


class Unknown(Exception):
    """A rule needs something that isn't known, and so has nothing to say."""


def axes_of(operand: int, shape: Iterable[Any] | None) -> Shape:
    if shape is None:
        raise Unknown
    return [Size(dim, (operand, axis)) for axis, dim in enumerate(shape)]


def derived(value: Any, operation: str, *parts: Size) -> Size:
    """A size computed in a way that the operators don't cover, such as `min`."""
    return Size(value, None, operation, parts)


def product(sizes: Sequence[Size]) -> Size:
    return _chain(sizes, "x", symbols.multiply) if sizes else Size(1)


def total(sizes: Sequence[Size]) -> Size:
    return _chain(sizes, "+", symbols.add) if sizes else Size(0)


def _chain(sizes: Sequence[Size], operation: str, compute: Any) -> Size:
    if len(sizes) == 1:
        return sizes[0]
    return Size(functools.reduce(compute, map(operator.attrgetter("value"), sizes)), None, operation, sizes)


def differ(a: Size, b: Size | int) -> bool:
    """Whether two sizes are known to differ. Two different symbols are not."""
    other = b if isinstance(b, int) else b.value
    return type(a.value) is int and type(other) is int and a.value != other


def same(a: Size, b: Size | int, complaint: str) -> Size:
    """The size that both must be."""
    b = Size(b) if isinstance(b, int) else b
    if differ(a, b):
        raise Clash(f"{complaint}: {a} vs {b}", a, b)
    return agreed([a, b])


def agreed(sizes: Sequence[Size]) -> Size:
    """One size for several that must be equal: the best known of them, with all as its sources."""
    best = sizes[0]
    if type(best.value) is not int:
        best = max(sizes, key=lambda size: (type(size.value) is int, size.value is not None))
    return (
        best
        if len(sizes) == 1
        else Size(best.value, None, SAME, (best, *(s for s in sizes if s is not best)))
    )


def divisible(size: Size, by: Size | int, complaint: str) -> Size:
    """The quotient, which must be whole."""
    by = Size(by) if isinstance(by, int) else by
    if size.number is not None and by.number is not None and (by.number <= 0 or size.number % by.number):
        raise Clash(f"{complaint}: {size} is not a multiple of {by}", size, by)
    return size if by.value == 1 and not by.source else size // by
