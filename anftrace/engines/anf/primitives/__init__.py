"""The NumPy operations that the engine knows. Each takes its arguments as NumPy does."""

import functools
import inspect
import itertools
from collections.abc import Sequence

from anftrace.engines.anf.ir import Abstract
from anftrace.engines.anf.primitives import arrays, logic
from anftrace.engines.anf.primitives.arguments import RULES, Result, Tensor, abstract, as_argument
from anftrace.engines.anf.primitives.arithmetic import ELEMENTWISE, in_place
from anftrace.shapes import Unknown

__all__ = ["Tensor", "abstract", "apply", "arrays", "logic"]
_signature = functools.cache(inspect.signature)


def apply(op: str, inputs: Sequence[Abstract], keywords: Sequence[str] = ()) -> Result:
    """Raises `Clash` where NumPy would raise, and `Unknown` for what isn't covered."""
    numbers = itertools.count()
    arguments = [as_argument(value, numbers) for value in inputs]
    if op.endswith("="):
        return in_place(arguments[0], apply(op[:-1], inputs))
    if op.startswith("numpy."):  # NumPy's functions give arrays even for plain numbers.
        op = op.removeprefix("numpy.")
        if all(isinstance(a, Tensor) and a.number for a in arguments) and op in ELEMENTWISE:
            arguments = [Tensor(a.dtype, [], None, a.operand) for a in arguments]
    is_method_of_number = op.startswith(".") and isinstance(arguments[0], Tensor) and arguments[0].number
    if op not in RULES or is_method_of_number:
        raise Unknown
    function = RULES[op]
    positional = len(arguments) - len(keywords)
    try:
        bound = _signature(function).bind(
            *arguments[:positional], **dict(zip(keywords, arguments[positional:]))
        )
    except TypeError:
        raise Unknown from None
    return function(*bound.args, **bound.kwargs)
