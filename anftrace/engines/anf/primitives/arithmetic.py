"""Elementwise operations, on arrays and on plain numbers."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from anftrace import shapes
from anftrace.engines.anf.ir import Literal
from anftrace.engines.anf.primitives.arguments import (
    DTYPES,
    RULES,
    Result,
    Tensor,
    as_tensor,
)
from anftrace.engines.anf.primitives.logic import comparison, equality, flag
from anftrace.shapes import Clash, Conditions, Expression, Size, Unknown, require


def promote(*tensors: Tensor) -> str:
    """NumPy's result type: a plain number lifts the kind of the arrays beside it, never their width."""
    if any(tensor.dtype not in DTYPES for tensor in tensors):
        return "?"
    strong = [t.dtype for t in tensors if t.number is None] or ["bool"]
    dtype = next(wide for wide in DTYPES if all(_holds(wide, narrow) for narrow in strong))
    for weak in (t.dtype for t in tensors if t.number is not None):
        if "biuf".index(weak[0]) > "biuf".index(dtype[0]):
            dtype = weak
    return dtype


def _holds(wide: str, narrow: str) -> bool:
    if narrow in ("bool", wide) or wide == "f64":
        return True
    if wide == "bool" or "uif".index(wide[0]) < "uif".index(narrow[0]):
        return False
    return int(wide[1:]) > int(narrow[1:])


def _inexact(dtype: str) -> str:
    return dtype if dtype == "?" else next(wide for wide in ("f16", "f32", "f64") if _holds(wide, dtype))


# On plain numbers these are computed, since they may be sizes or conditions.
_ON_NUMBERS: dict[str, tuple[str, Callable[..., Any]]] = {
    "add": ("+", operator.add),
    "subtract": ("-", operator.sub),
    "multiply": ("x", operator.mul),
    "divide": ("/", operator.truediv),
    "floor_divide": ("//", operator.floordiv),
    "mod": ("%", operator.mod),
    "power": ("pow", lambda a, b: a**b if abs(b) < 64 else None),
    "negative": ("neg", operator.neg),
    "less": ("<", operator.lt),
    "less_equal": ("<=", operator.le),
    "equal": ("==", operator.eq),
    "greater": (">", operator.gt),
    "greater_equal": (">=", operator.ge),
    "not_equal": ("!=", operator.ne),
    "abs": ("abs", abs),
    "maximum": ("max", max),
    "minimum": ("min", min),
}
_ON_NAMED_SIZES: dict[str, Callable[..., Size]] = {
    **{sign: compute for sign, compute in _ON_NUMBERS.values() if sign in ("+", "-", "x", "//", "%")},
    "neg": lambda a: a * -1,
    "abs": lambda a: a.max(a * -1),
    "max": Size.max,
    "min": Size.min,
}
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_INEXACT = ("exp", "log", "tanh", "sqrt", "sin", "cos")
ELEMENTWISE = (*_ON_NUMBERS, *_INEXACT)


def _elementwise(name: str, /, *arguments: Any) -> Result:
    match name, arguments:
        case "add", [tuple(), tuple()] | [list(), list()]:
            return type(arguments[0])((*arguments[0], *arguments[1]))  # type: ignore[no-any-return]
        case "equal" | "not_equal", [tuple(), tuple()] | [str() | None, str() | None]:
            return equality(*arguments, expected=name == "equal")
    tensors = [as_tensor(argument) for argument in arguments]
    if len(tensors) != (1 if name in ("negative", "abs", *_INEXACT) else 2):
        raise Unknown
    dtype = promote(*tensors)
    numbers = [tensor.number for tensor in tensors if tensor.number is not None]
    is_python = len(numbers) == len(tensors)
    if name == "power" and tensors[0].dtype == "bool" and len(numbers) == 1:
        raise Unknown  # NumPy's dtype depends on the exponent.
    if dtype[0] in "iu" and not is_python and name not in (*_COMPARISONS, "divide"):
        # NumPy refuses a number that doesn't fit the array's dtype, and a negative power.
        top = 2 ** (int(dtype[1:]) - (dtype[0] == "i"))
        bottom = 0 if dtype[0] == "u" or (name == "power" and tensors[1].number) else -top
        if any(not bottom <= (number.number or 0) < top for number in numbers):
            raise Unknown
        for number in (number for number in numbers if number.number is None):
            # Any real size fits 32 bits, so that bound is not worth stating.
            if bottom > -(2**31):
                require(number >= bottom, f"NumPy refuses {number} here, as it is below {bottom}", number)
            if top < 2**31:
                require(number < top, f"{number} doesn't fit {dtype}", number)
    if name in _COMPARISONS:
        is_named = is_python and any(isinstance(number.value, Expression) for number in numbers)
        if is_named and (test := comparison(_ON_NUMBERS[name][0], *numbers)):
            return flag(test)
        dtype = "bool"
    elif name in _INEXACT:
        dtype = _inexact(dtype)
    elif name == "divide":
        dtype = dtype if dtype[0] in "f?" else "f64"
    elif dtype == "bool" and is_python:
        dtype = "i64"
    elif dtype == "bool" and name in ("subtract", "negative"):
        raise Clash(f"NumPy has no `{name}` for booleans", (0, "dtype"), code="dtype.unsupported")
    elif dtype == "bool" and name in ("floor_divide", "mod", "power"):
        dtype = "i8"
    if is_python:
        size = _computed(name, numbers)
        return Tensor("f64" if isinstance(size.value, float) else dtype, [], size)
    known = [tensor.sizes for tensor in tensors if tensor.sizes is not None]
    if len(known) == len(tensors):
        return Tensor(dtype, shapes.broadcast(*known))
    if len(tensors) > 1 and [] not in known:
        Conditions.note_gap()
    return Tensor(dtype, None)


def _computed(name: str, numbers: list[Size]) -> Size:
    sign, compute = _ON_NUMBERS[name]
    values = [number.value for number in numbers]
    value = None
    if all(isinstance(item, int | float) for item in values):
        try:
            value = compute(*values)
        except ZeroDivisionError:
            raise Clash("division by zero", numbers[1], code="value.zero") from None
        except OverflowError:
            pass
    else:
        if sign in ("/", "//", "%"):
            require(numbers[1].differs_from(0), "division by zero", numbers[1], code="value.zero")
        elif sign == "pow" and not (isinstance(values[1], int | float) and values[1] >= 0):
            Conditions.note_gap()  # 0 has no negative power.
        if sign in _ON_NAMED_SIZES and not any(isinstance(item, float) for item in values):
            value = _ON_NAMED_SIZES[sign](*numbers).value
    is_kept = isinstance(value, Expression) or (isinstance(value, int | float) and abs(value) < 2**63)
    return Size.derived(value if is_kept else None, sign, *numbers)


for _name in ELEMENTWISE:
    RULES.register(_name)(functools.partial(_elementwise, _name))
RULES.register("builtins.abs")(RULES["abs"])


def _extreme(name: str, a: Any, b: Any, /) -> Result:
    if not (as_tensor(a).number and as_tensor(b).number):
        raise Unknown
    size = _computed(name, [a.number, b.number])
    return Tensor("i64" if size.number is not None else promote(a, b), [], size)


def _convert(dtype: str, compute: Callable[[Any], Any], x: Any, /) -> Result:
    """One number to a plain one."""
    if as_tensor(x).shape:
        raise Unknown
    size = x.number or Size(None)
    if x.dtype == dtype and compute is int:
        return Tensor(dtype, [], size)
    if compute is math.sqrt and not isinstance(size.value, int | float):
        require(size >= 0, f"{size} is negative, and has no square root", size, code="value.range")
    try:
        value = compute(size.value) if isinstance(size.value, int | float) else None
    except (ValueError, OverflowError):
        raise Unknown from None
    return Tensor(dtype, [], Size.derived(value, compute.__name__, size))


RULES.register("builtins.min")(functools.partial(_extreme, "minimum"))
RULES.register("builtins.max")(functools.partial(_extreme, "maximum"))
RULES.register("builtins.int")(functools.partial(_convert, "i64", int))
RULES.register("builtins.float")(functools.partial(_convert, "f64", float))
RULES.register("math.sqrt")(functools.partial(_convert, "f64", math.sqrt))
RULES.register("builtins.print")(lambda *_, **__: Literal(None))


def in_place(target: Any, result: Result) -> Result:
    """`x += y` can change neither the shape nor the kind of an array."""
    if isinstance(target, list):
        raise Unknown
    if not isinstance(target, Tensor) or not isinstance(result, Tensor) or not target.sizes:
        return result
    shapes.stretch(result.shape, target.sizes, "the result", 1)
    if "?" not in (result.dtype, target.dtype) and "buif".index(result.dtype[0]) > "buif".index(
        target.dtype[0]
    ):
        message = f"the {result.dtype} result can't be stored in place in {target.dtype}"
        raise Clash(message, (0, "dtype"), (1, "dtype"), code="dtype.mismatch")
    return Tensor(target.dtype, target.sizes)


@RULES.register("where")
def _where(condition: Any, x: Any, y: Any, /) -> Result:
    return Tensor(
        promote(as_tensor(x), as_tensor(y)),
        shapes.broadcast(*(as_tensor(t).shape for t in (condition, x, y))),
    )
