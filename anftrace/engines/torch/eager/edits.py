"""An edit in place of a tensor that backward still needs."""

from __future__ import annotations

import contextlib
import re
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from anftrace.engines.torch import private
from anftrace.engines.torch.eager.history import as_failed, name_of, note_at
from anftrace.engines.torch.eager.live import Failure, LiveRecorder
from anftrace.engines.torch.eager.optimizers import STEP
from anftrace.engines.torch.eager.witness import Finding, Witness
from anftrace.engines.torch.following import gradients
from anftrace.engines.torch.ir.graph import Node, Wire

_STALE = re.compile(r"modified by an inplace operation: .*is at version (\d+); expected version (\d+)")
_ARITHMETIC = "add sub mul div truediv floordiv mod pow and or xor lshift rshift"
_IN_PLACE = {
    name for name in (*dir(torch), *dir(torch.Tensor), *dir(nn.functional)) if re.search("[^_]_$", name)
}
_IN_PLACE |= {"__setitem__", *(f"__i{name}__" for name in _ARITHMETIC.split())}
_ON_REQUEST = (  # These take `inplace=True`.
    "relu relu6 elu selu celu leaky_relu rrelu silu mish hardtanh hardswish hardsigmoid "
    "dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout"
)
_REMEMBERED_EDITS, _REMEMBERED_STEPS = 2048, 16


class Edits(Witness):
    def __init__(self, recorder: LiveRecorder, warn: Callable[[Finding], None]) -> None:
        super().__init__(recorder, warn)
        # Each with the storage that it wrote to, which views share, and the version that it left.
        self._edits: deque[tuple[Node, int, int]] = deque(maxlen=_REMEMBERED_EDITS)
        self._steps: deque[tuple[Node, int, weakref.ref[Optimizer]]] = deque(maxlen=_REMEMBERED_STEPS)
        for name in _IN_PLACE:
            recorder.listeners.setdefault(name, []).append(self._edited)
        for name in (*_ON_REQUEST.split(), nn.functional.threshold.__name__):
            recorder.listeners.setdefault(name, []).append(self._maybe_edited)

    def watching(self) -> contextlib.AbstractContextManager[object]:
        return register_optimizer_step_pre_hook(self._stepping)

    def _stepping(self, optimizer: Optimizer, *_: object) -> None:
        recent = self.recorder.recent
        if recent and recent[-1].op == STEP:
            self._steps.append((recent[-1], private.next_sequence(), weakref.ref(optimizer)))

    def _maybe_edited(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        if args and result is args[0] and kwargs.get("inplace"):
            self._edited(node, args, kwargs, result)

    def _edited(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        for tensor in args[0] if args and type(args[0]) in (list, tuple) else args[:1]:
            if type(tensor) in (torch.Tensor, nn.Parameter):
                # Sparse tensors have no storage, and those made for inference no version.
                with contextlib.suppress(RuntimeError):
                    self._edits.append((node, _storage(tensor), private.version(tensor)))

    def explain(self, error: BaseException, failure: Failure, finding: Finding) -> None:
        versions = _STALE.search(str(error))
        if not versions or failure.node.op not in gradients.BACKWARDS:
            return
        functions = gradients.functions_behind(gradients.roots_of(failure.args))
        function = next(gradients.failing_like(error, functions), None)
        if function is None:
            return
        saver = gradients.forward_node(function, self.recorder.recent)
        saver_name = name_of(saver) if saver else function.name()
        stale = [t for t in gradients.stale_tensors(function) if private.version(t) == int(versions[1])]
        edit = next(self._edits_of(stale, function, saver, int(versions[2])), None)
        finding.code, finding.blame = "backward.in_place", ()
        finding.notes = [note_at(saver, f"`{saver_name}` saved it here")] if saver else []
        if edit is None:
            finding.message = f"a tensor that `{saver_name}` saved for backward was changed in place"
            finding.notes.append("the edit itself was not seen")
            finding.node = as_failed(failure.node)
            return
        finding.notes.append(note_at(failure.node, "backward needs it here"))
        finding.node = as_failed(edit)
        what = "a weight" if edit.op == STEP else "a tensor"
        finding.message = f"this changes {what} in place that `{saver_name}` saved for backward"
        finding.help = _help(edit)

    def _edits_of(
        self, stale: list[torch.Tensor], function: Any, saver: Node | None, saved_version: int
    ) -> Iterator[Node]:
        saved_at, storages = private.sequence_of(function), set(map(_storage, stale))
        later = [entry for entry in self._edits if entry[0].sequence > saved_at and entry[2] > saved_version]
        if not stale and saver:  # An edit of a view hides what it saved, but that is one of its operands.
            living = self.recorder.living()
            storages = {_storage(living[wire.node]) for wire in saver.operands if wire.node in living}
            storages |= {storage for node, storage, _ in self._edits if node is saver}
        for node, storage, _ in later:
            # `.data` shares the storage, but autograd doesn't count its edits.
            if storage in storages and not any(wire.node.op == "data" for wire in node.operands[:1]):
                yield node
        for node, sequence, held in self._steps:
            groups = optimizer.param_groups if (optimizer := held()) and sequence > saved_at else []
            if any(_storage(weight) in storages for group in groups for weight in group["params"]):
                yield node
        for node in self.recorder.recent if saver else ():
            out = node.kwargs.get("out")
            is_later = node.sequence > saved_at and isinstance(out, Wire)
            if is_later and saver and out and (out.node is saver or out in saver.operands):
                yield node


def _storage(tensor: torch.Tensor) -> int:
    return id(tensor.untyped_storage())


def _help(edit: Node) -> str:
    if edit.op == STEP:
        return "step after the last backward, or run the forward pass again, or `detach()` its result"
    if edit.kwargs.get("inplace"):
        return "pass `inplace=False`"
    return "make a new tensor, as `a = a + b` does and `a += b` doesn't, or edit a `.clone()`"
