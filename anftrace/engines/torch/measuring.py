"""Following sizes through Python's integers, as in `B, T, C = x.shape` and then `x.view(B, T, -1)`.

The model gets an `int` that remembers where it was read. Code can tell the difference, so such a run only
ever explains a failure that a plain run has shown.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, cast

import torch

from anftrace import Facet, Ref
from anftrace.engines.torch.faking import FakeRecorder
from anftrace.engines.torch.graph import Measured, Node
from anftrace.engines.torch.sites import live_sites
from anftrace.shapes import Size


class MeasuringRecorder(FakeRecorder):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        if torch.compiler.is_dynamo_compiling() or not self.is_following():
            return result
        is_shape = getattr(func, "__self__", None) is torch.Tensor.shape
        if not is_shape and func is not torch.Tensor.size:
            return result
        node, wire = Node("size", self.call), self.wire(args[0])
        shape = wire.type[1] or ()
        node.args, node.outputs = [wire], [(torch.int64, [len(shape)])]
        node.sites = live_sites(sys._getframe(1), self.call.base)
        sizes = [
            Measured.of(Size(size, cast(tuple[int, Facet], (Ref(node), ("element", axis)))))
            if type(size) is int
            else size
            for axis, size in enumerate(shape)
        ]
        axes = [*args[1:], *(kwargs or {}).values()]
        return torch.Size(sizes) if isinstance(result, torch.Size) else sizes[axes[0]]

    def stand_in(self, value: Any) -> Any:
        if type(value) is torch.Size:
            return torch.Size(map(self.stand_in, value))
        return int(value) if type(value) is Measured else super().stand_in(value)
