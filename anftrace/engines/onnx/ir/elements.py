"""The elements of small tensors, which exporters compute sizes with.

An element is a number, None for unknown, or where it depends on named sizes one of three things: an
`Expression` for an integer, a `Ratio` for a float, and a `Test` for a boolean.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from anftrace.shapes import Expression, Size, holds

_FINEST = 1 << 12  # A float such as 0.1 is no simple fraction, and how it rounds is left to numbers.


@dataclass(frozen=True)
class Ratio:
    numerator: int | Expression
    denominator: int = 1

    def __str__(self) -> str:
        return str(self.numerator) if self.denominator == 1 else f"({self.numerator})/{self.denominator}"


@dataclass(frozen=True)
class Test:
    """The claims about sizes under which a boolean is true, and false."""

    if_true: Any
    if_false: Any

    def __and__(self, other: Test) -> Test:
        return Test(self.if_true & other.if_true, self.if_false | other.if_false)

    def __invert__(self) -> Test:
        return Test(self.if_false, self.if_true)

    def __str__(self) -> str:
        return "?"


ALWAYS = Test(True, False)


def as_ratio(value: object) -> Ratio | None:
    if isinstance(value, float) and math.isfinite(value) and Fraction(value).denominator <= _FINEST:
        return Ratio(*value.as_integer_ratio())
    return (
        Ratio(value) if isinstance(value, int | Expression) else value if isinstance(value, Ratio) else None
    )


def truncated(numerator: Any, denominator: Any) -> Any:
    """Division as ONNX has it for integers, which rounds towards 0."""
    a, b = Size(numerator), Size(denominator)
    if holds((a >= 0) & (b >= 0)) or holds((a % b).equals(0)):
        return (a // b).value
    return (a.max(0) // b - (a * -1).max(0) // b).value if holds(b >= 1) else None


def on_integers(op: str, values: list[Any]) -> Any:
    a, *others = map(Size, values)
    match op, others:
        case "Add", [b]:
            return (a + b).value
        case "Sub", [b]:
            return (a - b).value
        case "Mul", [b]:
            return (a * b).value
        case "Div", [b]:
            return truncated(a.value, b.value)
        case "Mod", [b] if holds(b >= 1):
            return (a % b).value
        case "Neg", []:
            return (a * -1).value
        case "Abs", []:
            return a.max(a * -1).value
        case "Min" | "Max", _:
            for b in others:
                a = a.min(b) if op == "Min" else a.max(b)
            return a.value
    return None


def on_floats(op: str, values: list[Any]) -> Ratio | None:
    match op, list(map(as_ratio, values)):
        case "Add" | "Sub", [Ratio(a, m), Ratio(b, n)]:
            found = on_integers(op, [a * n, b * m]), m * n
        case "Mul", [Ratio(a, m), Ratio(b, n)]:
            found = on_integers(op, [a, b]), m * n
        case "Div", [Ratio(a, m), Ratio(int(b), n)] if b > 0:
            found = a * n, m * b
        case "Neg", [Ratio(a, m)]:
            found = -a, m
        case "Floor", [Ratio(a, m)]:
            found = a // m, 1
        case "Ceil", [Ratio(a, m)]:
            found = (a + m - 1) // m, 1
        case _:
            return None
    return None if found[0] is None else Ratio(*found)


def tested(op: str, values: list[Any]) -> bool | Test | None:
    """A comparison of numbers, or logic on booleans."""
    tests = [Test(value, not value) if isinstance(value, bool) else value for value in values]
    match op, tests, list(map(as_ratio, values)):
        case "Not", [Test() as p], _:
            test = ~p
        case "And", [Test() as p, Test() as q], _:
            test = p & q
        case "Or", [Test() as p, Test() as q], _:
            test = ~(~p & ~q)
        case "Equal", _, [Ratio(a, m), Ratio(b, n)]:
            test = Test(Size(a * n).equals(Size(b * m)), Size(a * n).differs_from(Size(b * m)))
        case "Less" | "GreaterOrEqual", _, [Ratio(a, m), Ratio(b, n)]:
            less, other = Size(a * n) < Size(b * m), Size(a * n) >= Size(b * m)
            test = Test(less, other) if op == "Less" else Test(other, less)
        case "Greater" | "LessOrEqual", _, _:
            return tested("Less" if op == "Greater" else "GreaterOrEqual", values[::-1])
        case _:
            return None
    return True if holds(test.if_true) else False if holds(test.if_false) else test
