"""Why an operator failed, where its result's sizes came from, and what it needs of named sizes."""

from __future__ import annotations

import functools
import itertools
import re
from typing import Any

import torch

from anftrace import Facet, Origin
from anftrace.engines.torch.ir.graph import Node, Wire
from anftrace.engines.torch.ir.route import unheard
from anftrace.engines.torch.rules import asking, indexing, layers, layout, windows
from anftrace.engines.torch.rules.indexing import misfit
from anftrace.engines.torch.rules.layers import recurrent_arguments
from anftrace.engines.torch.rules.table import RULES, Tensor
from anftrace.shapes import Clash, Shape, only_if, tensor_origin

__all__ = [
    "apply",
    "clash_at",
    "explain",
    "first_line",
    "indexing",
    "is_about_dtypes",
    "layers",
    "layout",
    "misfit",
    "origin",
    "plain_name",
    "recurrent_arguments",
    "windows",
]

_SPELLINGS = {"rsub": "sub", "rdiv": "div", "rpow": "pow", "floordiv": "floor_divide", "mod": "remainder"}
_SPELLINGS |= {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "invert": "bitwise_not"}
_SPELLINGS |= {"iand": "bitwise_and", "ior": "bitwise_or", "ixor": "bitwise_xor"}
_ABOUT_DTYPES = re.compile(
    r"(?i)dtype|\btype\b|scalar types|not implemented for|with (a|two) bool|bool tensor|floating point"
)
_FAKE_CLASS = re.compile(r"(torch\.\w+\.fake_tensor\.)?FakeTensor")
_CASTS = {"to", "type", "type_as", "float", "double", "half", "bfloat16", "long", "int", "bool", "to_copy"}
_SETS_RANK = {"view", "reshape", "unsafe_view"}
_LAYERS = re.compile(r"linear|embedding|conv(olution|(_transpose)?\dd)")


def plain_name(op: str) -> str:
    name = op.strip("_")
    return _SPELLINGS.get(name, name)


def is_about_dtypes(error: BaseException) -> bool:
    return isinstance(error, RuntimeError | ValueError | IndexError) and bool(
        _ABOUT_DTYPES.search(str(error))
    )


def first_line(error: BaseException) -> str:
    line = _FAKE_CLASS.sub("Tensor", str(error).strip().partition("\n")[0])
    return line[:400] or type(error).__name__


@functools.lru_cache(maxsize=1024)
def _rule_name(name: str) -> str:
    """PyTorch tags its elementwise operators, which all share one rule."""
    packet = None if name in RULES else getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, overload) for overload in getattr(packet, "overloads", tuple)()]
    return "pointwise" if any(torch.Tag.pointwise in o.tags for o in overloads) else name


def apply(node: Node) -> tuple[Shape, ...] | None:
    """The shapes that the node's rule gives, if it has one that fits these arguments. Raises `Clash`."""
    operands = itertools.count()

    def argument(value: Any) -> Any:
        if isinstance(value, Wire):
            return Tensor(next(operands), value.value)
        if isinstance(value, dict):
            return {key: argument(item) for key, item in value.items()}
        return type(value)(map(argument, value)) if isinstance(value, list | tuple) else value

    args, kwargs = argument(list(node.args)), argument(dict(node.kwargs))
    if "axis" in kwargs:
        kwargs["dim"] = kwargs.pop("axis")
    name = _rule_name(plain_name(node.op))
    if node.op.endswith("_") and not node.op.startswith("_") and name in ("pointwise", "masked_fill", "copy"):
        name = "in_place"
    try:
        result = RULES.apply(name, *args, **kwargs)
    except (TypeError, AttributeError, ValueError, LookupError, ZeroDivisionError):
        return None  # PyTorch takes more forms of arguments than a rule knows.
    return result if result is None or isinstance(result, tuple) else (result,)


def explain(node: Node, error: BaseException) -> Clash:
    """Our words for a failure where a rule sees it, else PyTorch's."""
    name = plain_name(node.op).removesuffix("_module")
    if isinstance(error, Clash):
        return error
    values = [wire.value for wire in node.operands]
    if values and is_about_dtypes(error) and node.op != "raise":
        firsts = {value.dtype: index for index, value in reversed(list(enumerate(values)))}
        dtypes = " and ".join(sorted(firsts, key=firsts.__getitem__))
        blame: list[tuple[int, Facet]] = [(index, "dtype") for index in sorted(firsts.values())]
        if (odd := asking.odd_dtype(node)) is not None:
            blame = [(odd, "dtype")]
        code = "dtype.mismatch" if len(firsts) > 1 else "dtype.unsupported"
        return Clash(f"`{name}` can't take {dtypes}: {first_line(error)}", *blame, code=code)
    if clash := clash_at(node):
        return clash
    if node.op == "raise":
        return Clash(first_line(error), *node.compared, code=type(error).__name__)
    if len(values) == 1 and str(error).startswith("Dimension out of range"):
        return Clash(first_line(error), (0, "rank"), code=f"torch.{name}")
    return Clash(first_line(error), *asking.wrong_sizes(node), code=f"torch.{name}")


def clash_at(node: Node) -> Clash | None:
    try:
        with only_if(False), unheard():
            apply(node)
    except Clash as clash:
        return clash.with_traceback(None)  # Its frames would hold the user's error, and so their tensors.
    return None


def origin(node: Node, output: int, facet: Facet) -> Origin | None:
    if node.call is None or facet == "count" or output >= len(node.outputs):
        return None
    result, operands = node.value(output), [wire.value for wire in node.operands]
    if node.op == "size" and isinstance(facet, tuple):
        return Origin([(0, facet[1])])
    if facet == "dtype":
        if plain_name(node.op) in _CASTS or node.kwargs.get("dtype") is not None:
            return Origin([(1, facet)] if len(operands) == 2 else [])
        return Origin([(i, facet) for i, operand in enumerate(operands) if operand.dtype == result.dtype])
    if facet == "rank" and plain_name(node.op) in _SETS_RANK:
        return Origin()
    shape = _ruled_shape(node, output)
    if shape is None or _is_open(shape, facet):
        shape = asking.shape_of(node, output, plain_name(node.op))
    if shape is None or _is_open(shape, facet):
        return None if operands or result.shape is None or None in result.shape else Origin()
    if facet == "rank" and _LAYERS.fullmatch(node.op):  # The weight has no say in it.
        is_table_first = node.op == "embedding" and operands[0].dtype[0] in "fb"
        return tensor_origin(facet, shape, None, [None, operands[1]] if is_table_first else operands[:1])
    return tensor_origin(facet, shape, None, operands)


def _is_open(shape: Shape, facet: Facet) -> bool:
    return isinstance(facet, int) and facet < len(shape) and shape[facet].value is None


def _ruled_shape(node: Node, output: int) -> Shape | None:
    if node.named:
        return node.named[output]
    try:
        with only_if(False):
            found = apply(node)
    except Clash:
        return None
    if not found:
        return None
    shape, real = found[min(output, len(found) - 1)], node.value(output).shape or ()
    # A rule that disagrees with PyTorch has misread the call, and is not to be believed.
    agrees = len(shape) == len(real) and all(size.value in (None, n) for size, n in zip(shape, real))
    return shape if agrees else None
