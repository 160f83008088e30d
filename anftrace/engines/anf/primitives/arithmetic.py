"""Elementwise operations, on arrays and on plain numbers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from anftrace.engines._shared import shapes, symbols
from anftrace.engines._shared.sizes import Clash, Size, Unknown, derived
from anftrace.engines.anf.ir import Record
from anftrace.engines.anf.primitives.arguments import (
    DTYPES,
    PRIMITIVES,
    Result,
    Tensor,
    as_tensor,
    primitive,
)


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
_ON_SYMBOLS = {"+": symbols.add, "-": symbols.subtract, "x": symbols.multiply, "//": symbols.divide}
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_INEXACT = ("exp", "log", "tanh", "sqrt", "sin", "cos")
ELEMENTWISE = (*_ON_NUMBERS, *_INEXACT)


def _elementwise(name: str, /, *arguments: Any) -> Result:
    if name in ("add", "equal", "not_equal") and all(isinstance(a, tuple) for a in arguments):
        return arguments[0] + arguments[1] if name == "add" else Tensor("bool", [], Size(None))
    tensors = [as_tensor(argument) for argument in arguments]
    if len(tensors) != (1 if name in ("negative", "abs", *_INEXACT) else 2):
        raise Unknown
    dtype = promote(*tensors)
    numbers = [tensor.number for tensor in tensors if tensor.number is not None]
    is_python = len(numbers) == len(tensors)
    if name in _COMPARISONS:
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
    return Tensor(dtype, shapes.broadcast(*known) if len(known) == len(tensors) else None)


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
    elif sign in _ON_SYMBOLS and not any(isinstance(item, float) for item in values):
        value = _ON_SYMBOLS[sign](*values)
    is_kept = isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 2**63)
    return derived(value if is_kept else None, sign, *numbers)


for _name in ELEMENTWISE:
    PRIMITIVES[_name] = functools.partial(_elementwise, _name)
PRIMITIVES["builtins.abs"] = PRIMITIVES["abs"]


def in_place(target: Any, result: Result) -> Result:
    """`x += y` can change neither the shape nor the kind of an array."""
    if not isinstance(target, Tensor) or not isinstance(result, Tensor) or not target.sizes:
        return result
    shapes.stretch(result.shape, target.sizes, "the result", 1)
    if "?" not in (result.dtype, target.dtype) and "buif".index(result.dtype[0]) > "buif".index(
        target.dtype[0]
    ):
        message = f"the {result.dtype} result can't be stored in place in {target.dtype}"
        raise Clash(message, (0, "dtype"), (1, "dtype"), code="dtype.mismatch")
    return Tensor(target.dtype, target.sizes)


@primitive("where")
def _where(condition: Any, x: Any, y: Any, /) -> Result:
    return Tensor(
        promote(as_tensor(x), as_tensor(y)),
        shapes.broadcast(*(as_tensor(t).shape for t in (condition, x, y))),
    )


@primitive("truth builtins.bool")
def _truth(x: Any, /) -> Result:
    if isinstance(x, Tensor) and any(size.number not in (None, 1) for size in x.sizes or ()):
        message = f"an array of shape {shapes.show(x.shape)} has no single truth value"
        raise Clash(message, *(size for size in x.shape if size.value != 1), code="shape.condition")
    known = (
        (x.number and x.number.value)
        if isinstance(x, Tensor)
        else bool(x)
        if not isinstance(x, Record)
        else None
    )
    return Tensor("bool", [], Size(bool(known) if isinstance(known, int | float) else None))


@primitive("not")
def _not(x: Any, /) -> Result:
    truth = (as_tensor(_truth(x)).number or Size(None)).value
    return Tensor("bool", [], Size(None if truth is None else not truth))


def _is(expected: bool, a: Any, b: Any, /) -> Result:
    return Tensor("bool", [], Size((a is b) == expected if a is None or b is None else None))


PRIMITIVES |= {"is": functools.partial(_is, True), "is_not": functools.partial(_is, False)}
