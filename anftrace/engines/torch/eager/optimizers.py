"""PyTorch's own optimizers make most of a small step's calls, and none of them is the user's."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from anftrace.engines.torch.eager.witness import Witness
from anftrace.engines.torch.following.patching import patched
from anftrace.engines.torch.following.sites import live_sites
from anftrace.engines.torch.ir.graph import Node

STEP = "optimizer.step"  # the one node that stands for a whole step


class Optimizers(Witness):
    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with (
            register_optimizer_step_pre_hook(self._before),
            register_optimizer_step_post_hook(self._after),
            patched(Optimizer, "zero_grad", self._zero_grad),
        ):
            yield

    def _zero_grad(self, zero_grad: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or not self.recorder.is_following():
            return zero_grad(*args, **kwargs)
        self.recorder.pause()
        try:
            return zero_grad(*args, **kwargs)
        finally:
            self.recorder.resume()

    def _before(self, optimizer: Optimizer, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        recorder = self.recorder
        if recorder.is_following():
            node = Node(STEP, recorder.call)
            node.sites = live_sites(sys._getframe(1), recorder.call.base)
            recorder.remember(node)
            recorder.end_step()
            has_closure = any(map(callable, (*args, *kwargs.values())))
            if type(optimizer).__module__.startswith("torch.optim") and not has_closure:
                recorder.pause()

    def _after(self, *_: object) -> None:
        if self.recorder.is_following():
            self.recorder.resume()
