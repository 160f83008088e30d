"""Putting a model back as it was. A `forward` may count or cache, and would keep our fake tensors."""

from __future__ import annotations

import operator
import sys
import types
from typing import Any

import torch
from torch import nn

_MAX_DEPTH = 3
_MAX_ITEMS = 10_000
_IMMUTABLE = {int, float, bool, str, type(None)}
_NOT_STATE = (torch.Tensor, type, types.ModuleType, types.FunctionType, types.MethodType, nn.Module)


class SavedState:
    """The attributes of modules, and the content of the containers and plain objects that they hold."""

    def __init__(self) -> None:
        self._contents: dict[int, tuple[Any, Any]] = {}
        self._classes: list[tuple[nn.Module, type[nn.Module]]] = []

    def save(self, module: nn.Module) -> None:
        if id(vars(module)) not in self._contents:
            self._classes.append((module, type(module)))
            self.save_object(vars(module), _MAX_DEPTH)

    def save_object(self, value: Any, depth: int) -> None:
        if isinstance(value, dict | list | set):
            if id(value) in self._contents or len(value) > _MAX_ITEMS:
                return
            items = (dict(value) if isinstance(value, dict) else list(value)) if value else ()
            self._contents[id(value)] = value, items
            for item in (items.values() if isinstance(items, dict) else items) if depth else ():
                if type(item) not in _IMMUTABLE:
                    self.save_object(item, depth - 1)
        elif isinstance(value, tuple):
            for item in value if depth else ():
                self.save_object(item, depth - 1)
        elif _is_plain_object(value):
            self.save_object(vars(value), depth)

    def restore(self) -> None:
        for container, items in self._contents.values():
            now = container.values() if isinstance(container, dict) else container
            before = items.values() if isinstance(items, dict) else items
            if len(container) != len(items) or (items and not all(map(operator.is_, now, before))):
                container.clear()
                container.extend(items) if isinstance(container, list) else container.update(items)
        for module, kind in self._classes:
            if type(module) is not kind:  # A lazy module becomes another class on its first call.
                module.__class__ = kind


def _is_plain_object(value: object) -> bool:
    if isinstance(value, _NOT_STATE) or type(getattr(value, "__dict__", None)) is not dict:
        return False
    # A logger or a lock leads to what the whole process shares.
    package = type(value).__module__.partition(".")[0]
    return package not in sys.stdlib_module_names or type(value) is types.SimpleNamespace
