"""Truth values. One that depends on named sizes carries its `SizeTest`."""

from __future__ import annotations

import functools
import operator
from typing import Any

from anftrace.engines.anf.ir import Literal, Record, SizeTest
from anftrace.engines.anf.primitives.arguments import RULES, Result, Tensor, sizes_in
from anftrace.shapes import Clash, Conditions, Expression, Size, require, show


def flag(truth: bool | SizeTest | None) -> Tensor:
    """A plain truth value, which is None where it is not known."""
    if not isinstance(truth, SizeTest):
        return Tensor("bool", [], Size(truth))
    if isinstance(truth.yes, bool) or isinstance(truth.no, bool):
        return flag(truth.yes if isinstance(truth.yes, bool) else not truth.no)
    return Tensor("bool", [], Size(None), test=truth)


def comparison(sign: str, a: Size, b: Size) -> SizeTest | None:
    """None unless both are whole numbers or expressions."""
    if not all(isinstance(size.value, int | Expression) for size in (a, b)):
        return None
    if sign in ("==", "!="):
        test = SizeTest(a.equals(b), a.differs_from(b))
    else:
        test = SizeTest(a < b, a >= b) if sign in ("<", ">=") else SizeTest(a > b, a <= b)
    return test if sign in ("==", "<", ">") else test.negated()


def equality(a: Any, b: Any, *, expected: bool) -> Tensor:
    """`==` or `!=` of two strings, or of two shapes."""
    if not isinstance(a, tuple):
        return flag((a == b) == expected)
    if len(a) != len(b):
        return flag(not expected)
    tests = [comparison("==", m, n) for m, n in zip(sizes_in(a), sizes_in(b))]
    yes = functools.reduce(operator.and_, (test.yes for test in tests if test), True)
    no = functools.reduce(operator.or_, (test.no for test in tests if test), False)
    if None in tests and yes is not False:
        return flag(None)
    return flag(SizeTest(yes, no) if expected else SizeTest(no, yes))


@RULES.register("truth")
def _truth(x: Any, /) -> Tensor:
    """That of an array stays an array, which is how a branch knows that it depends on data."""
    if not isinstance(x, Tensor):
        return flag(None if isinstance(x, Record) else bool(x))
    if x.number is None:
        if x.sizes is None:
            Conditions.note_gap()
        wide = [size for size in x.sizes or () if size.value != 1]
        for size in wide:
            message = f"an array of shape {show(x.shape)} has no single truth value"
            require(size.equals(1), message, *wide, code="shape.condition")
        return Tensor("bool", [])
    if isinstance(x.number.value, int | float):
        return flag(bool(x.number.value))
    return flag(x.test or comparison("!=", x.number, Size(0)))


@RULES.register("not")
def _not(x: Any, /) -> Result:
    truth = _truth(x)
    if truth.test:
        return flag(truth.test.negated())
    return flag(not truth.number.value) if truth.number and truth.number.value is not None else truth


@RULES.register("builtins.bool")
def _bool(x: Any, /) -> Result:
    truth = _truth(x)
    return truth if truth.number else flag(None)


@RULES.register("assert")
def _assert(x: Any, /) -> Result:
    truth = _truth(x)
    if truth.test:
        require(truth.test.yes, "this assertion fails", code="value.assert")
    elif truth.number and truth.number.value is None:
        Conditions.note_gap()
    elif truth.number and not truth.number.value:
        raise Clash("this assertion fails", code="value.assert")
    return Literal(None)


@RULES.register("is")
def _is(a: Any, b: Any, /) -> Result:
    return flag(a is b if a is None or b is None else None)


@RULES.register("is_not")
def _is_not(a: Any, b: Any, /) -> Result:
    return _not(_is(a, b))
