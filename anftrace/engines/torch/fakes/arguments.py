"""The tensors among an operator's arguments. PyTorch's trees are slower, and don't look inside a slice."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

_PLAIN = (int, float, complex, str, range, type(None), type(...))
_INT = {int}
_PLAIN_TYPES = (*_PLAIN, torch.dtype, torch.device, torch.layout, torch.memory_format)


class Operation(NamedTuple):
    func: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    @property
    def leaves(self) -> list[Any]:
        return leaves_of([*self.args, *self.kwargs.values()])

    def run(self, change: Callable[[Any], Any]) -> Any:
        """Call it with each leaf changed."""
        kwargs = {key: mapped(change, value) for key, value in self.kwargs.items()}
        return self.func(*mapped(change, list(self.args)), **kwargs)


def leaves_of(value: Any) -> list[Any]:
    if isinstance(value, slice):
        return [value.start, value.stop, value.step]
    if isinstance(value, (list, tuple)):
        leaves: list[Any] = []
        for item in value:
            leaves += leaves_of(item) if isinstance(item, (list, tuple, slice)) else (item,)
        return leaves
    return [value]


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves_of(value) if isinstance(leaf, torch.Tensor)]


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, slice):
        return slice(change(value.start), change(value.stop), change(value.step))
    if isinstance(value, (list, tuple)):
        items = [mapped(change, item) for item in value]
        is_named = hasattr(value, "__match_args__") and not hasattr(value, "n_fields")
        return type(value)(*items) if is_named else type(value)(items)
    return change(value)


def is_plain(leaf: object) -> bool:
    """Whether a real kernel can be given this, or a dense tensor like it, to no other effect."""
    if isinstance(leaf, torch.Tensor):
        return leaf.layout == torch.strided and not leaf.is_nested and _INT.issuperset(map(type, leaf.shape))
    return isinstance(leaf, _PLAIN_TYPES) or type(leaf).__module__ == "numpy"


def is_symbolic(leaf: object) -> bool:
    """Whether this number, or a size of this tensor, depends on data."""
    if isinstance(leaf, torch.Tensor):
        return not leaf.is_nested and not _INT.issuperset(map(type, leaf.shape))
    return isinstance(leaf, (torch.SymInt, torch.SymFloat, torch.SymBool))
