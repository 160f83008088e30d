"""Asking the real CPU kernel, on zeros, where fake tensors are too lenient or too strict."""

from __future__ import annotations

import contextlib
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from anftrace.engines.torch import private
from anftrace.engines.torch.ir.graph import Node
from anftrace.engines.torch.rules import is_about_dtypes

_MOST_ELEMENTS = 1 << 24
_SHRUNK_SIZE = 12
# The CPU lacks some half-precision kernels that the model's real device has.
_ONLY_ON_CPU = re.compile(r"not implemented for '(Half|BFloat16|Float8)")
_TAKES_ANY_DTYPE = {
    "view",
    "reshape",
    "expand",
    "to",
    "transpose",
    "permute",
    "unsqueeze",
    "squeeze",
    "backward",
}
_BITWISE = re.compile(r"bitwise_|__[ir]?(and|or|xor|invert|[lr]shift)__")
_MINDS_EMPTINESS = re.compile(r"interpolate|upsample|pool|conv|^(pad|(a|arg)?(max|min))$")
_accepted: set[object] = set()


@contextlib.contextmanager
def _for_real() -> Iterator[None]:
    with (
        private.no_dispatch_modes(),
        private.no_transforms(),
        torch.random.fork_rng(devices=[]),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def _has_known_sizes(node: Node) -> bool:
    return all(shape is not None and all(type(n) is int for n in shape) for _, _, (_, shape) in node.operands)


def dtype_refusal(node: Node, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Exception | None:
    """The kernel's error for these dtypes, if any. Operands of one floating dtype are taken on trust."""
    types = [wire.type for wire in node.operands]
    is_plain = all(dtype is types[0][0] and dtype.is_floating_point for dtype, _ in types)
    if node.op in _TAKES_ANY_DTYPE or (is_plain and not _BITWISE.match(node.op)):
        return None
    options = [
        value if isinstance(value, torch.dtype | str) else type(value) for value in (*args, *kwargs.values())
    ]
    key = (
        node.op,
        *((dtype, len(shape or ())) for dtype, shape in types),
        *options,
        torch.is_autocast_enabled("cpu"),
    )
    if key in _accepted or not _has_known_sizes(node) or isinstance(func, private.HigherOrderOperator):
        return None
    # Large sizes shrink alike wherever they stand, so that the operands still fit each other.
    large = {size for _, shape in types for size in shape or () if size > _SHRUNK_SIZE}

    def shrunk(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return torch.zeros([min(size, _SHRUNK_SIZE) for size in value.shape], dtype=value.dtype)
        return _SHRUNK_SIZE if type(value) is int and value in large else value

    if any(math.prod(min(n, _SHRUNK_SIZE) for n in shape or ()) > _MOST_ELEMENTS for _, shape in types):
        return None
    try:
        with _for_real():
            small_args, small_kwargs = private.tree_map_only(
                (torch.Tensor, int), shrunk, (_unsized(args), kwargs)
            )
            func(*small_args, **small_kwargs)
        _accepted.add(key)
    except Exception as error:
        if is_about_dtypes(error) and not _ONLY_ON_CPU.search(str(error)):
            return error.with_traceback(None)
    return None


def emptiness_refusal(
    node: Node, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: object
) -> Exception | None:
    """The kernel's error, if it won't take or make an empty tensor as the fake one does."""
    if not _MINDS_EMPTINESS.search(node.op) or not isinstance(result, torch.Tensor):
        return None
    sizes = [*result.shape, *(size for wire in node.operands for size in wire.type[1] or ())]
    is_empty = any(type(size) is int and size == 0 for size in sizes)
    error = is_empty and rehearse(node, func, args, kwargs)
    return error if isinstance(error, Exception) else None


def _unsized(args: Sequence[Any]) -> list[Any]:
    return [tuple(argument) if isinstance(argument, torch.Size) else argument for argument in args]


def is_affordable(node: Node) -> bool:
    return _has_known_sizes(node) and sum(math.prod(w.type[1] or ()) for w in node.operands) <= _MOST_ELEMENTS


def on_zeros(
    func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], known: Mapping[int, torch.Tensor]
) -> Any:
    """The kernel's result at the true sizes. `known` has values to use in place of zeros, by id."""

    def zeros(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) in known:
            return known[id(tensor)]
        real = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
        real.as_strided((real.untyped_storage().nbytes() // real.itemsize,), (1,)).zero_()
        return real.requires_grad_(tensor.requires_grad and tensor.is_leaf)

    with _for_real():
        real_args, real_kwargs = private.tree_map_only(torch.Tensor, zeros, (args, kwargs))
        return func(*real_args, **real_kwargs)


def rehearse(node: Node, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Exception | bool:
    """The kernel's error at the true sizes; else True if it ran, and False if it couldn't be asked."""
    if not node.operands or node.op in ("backward", "grad") or not is_affordable(node):
        return False
    try:
        on_zeros(func, args, kwargs, {})
    except Exception as error:
        return error.with_traceback(None)
    return True
