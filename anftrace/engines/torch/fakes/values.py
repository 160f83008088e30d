"""The values of fake tensors, worked out only when one is asked for.

Each operator whose operands could be known is noted as a step. To get a value, the steps behind it run on
real tensors. So a model that never reads a value pays for none.
"""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from anftrace.engines.torch import private
from anftrace.engines.torch.fakes.arguments import Operation, is_plain, tensors_in
from anftrace.engines.torch.fakes.rehearsal import for_real, is_built_in

_SMALL = 1 << 18  # elements of a tensor that is worth working out just to check it
_BUDGET = 1 << 28  # elements that one run may work out
_MOST_STEPS = 100_000
_BLANK = re.compile(r"empty|^new$|^resize|^__set__$")  # Their results hold whatever was in memory.
_IN_PLACE = re.compile(r"[^_]_$|^__(setitem|set|i(add|sub|mul|\w*div|mod|pow|and|x?or|[lr]shift))__$")


class Step:
    def __init__(self, number: int, operation: Operation, after: list[Step], is_small: bool) -> None:
        self.number, self.operation, self.after, self.is_small = number, operation, after, is_small
        self.results: Sequence[torch.Tensor] = ()
        self.overwrites: list[Step] = []  # the steps that read what it updates in place
        self.has_run = self.has_failed = False


class Values:
    """Views share a storage, so updates in place are followed by storage."""

    def __init__(self) -> None:
        self._makers: dict[int, Step] = {}  # by the id of a fake tensor, which its step keeps alive
        self._writers: dict[int, Step] = {}
        self._readers: dict[int, list[Step]] = defaultdict(list)
        self._spoilt: set[int] = set()  # storages that something unknown was written into
        self._reals: dict[int, torch.Tensor] = {}
        self._steps = self._spent = 0

    def learn(self, fake: torch.Tensor, real: torch.Tensor) -> None:
        """Steps get a copy, as they may write to it."""
        if not real.is_meta and type(real) in (torch.Tensor, nn.Parameter):
            is_small = real.numel() <= _SMALL and not isinstance(real, nn.Parameter)
            copy = Operation(lambda: real.detach().to("cpu", copy=True), (), {})
            self._add(copy, [], [fake], is_small)

    def note(self, op: str, operation: Operation, result: Any) -> None:
        """An operator has run on fake tensors."""
        leaves, results = operation.leaves, tensors_in(result)
        operands = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        others = [leaf for leaf in leaves if not isinstance(leaf, torch.Tensor)]
        written = [_storage(tensor) for tensor in written_by(op, operation)]
        after = self._steps_behind(operands) if results or written else None
        is_followed = is_built_in(operation.func) and not _BLANK.search(op) and self._steps < _MOST_STEPS
        if after is None or not is_followed or not all(map(is_plain, (*others, *results))):
            self._spoilt.update(written)
            return
        if not written and all(id(tensor) in self._makers for tensor in results):
            return
        is_small = all(step.is_small for step in after) and all(t.numel() <= _SMALL for t in results)
        step = self._add(operation, after, results, is_small)
        for storage in written:
            step.overwrites += self._readers.pop(storage, ())
            self._writers[storage] = step
        for operand in operands:
            self._readers[_storage(operand)].append(step)

    def get(self, fakes: Sequence[Any], *, at_any_cost: bool = False) -> list[torch.Tensor] | None:
        """The values of all these tensors, or None. By default, only if small and made with no weight."""
        steps = self._steps_behind(fakes)
        if steps is None or not (at_any_cost or all(step.is_small for step in steps)):
            return None
        due = {step for step in steps if not step.has_run}
        pending = list(due)
        for step in pending:
            earlier = {other for other in (*step.after, *step.overwrites) if not other.has_run} - due
            due |= earlier
            pending += earlier
        if due:
            with for_real(), torch.no_grad():
                cost = sum(tensor.numel() for step in due for tensor in step.results)
                if self._spent + cost > _BUDGET:
                    return None
                self._spent += cost
                for step in sorted(due, key=lambda step: step.number):
                    self._run(step)
        return None if any(step.has_failed for step in steps) else [self._reals[id(fake)] for fake in fakes]

    def _steps_behind(self, fakes: Sequence[Any]) -> list[Step] | None:
        steps = []
        for fake in fakes:
            if id(fake) not in self._makers or (storage := _storage(fake)) in self._spoilt:
                return None
            steps.append(self._makers[id(fake)])
            if storage in self._writers:
                steps.append(self._writers[storage])
        return steps

    def _add(self, operation: Operation, after: list[Step], made: list[torch.Tensor], is_small: bool) -> Step:
        self._steps += 1
        step = Step(self._steps, operation, after, is_small)
        step.results = made
        for tensor in made:
            self._makers.setdefault(id(tensor), step)
        return step

    def _run(self, step: Step) -> None:
        step.has_run = step.has_failed = True
        if any(earlier.has_failed for earlier in step.after):
            return
        random_state = torch.get_rng_state()
        with contextlib.suppress(Exception):  # The model's device may not be here.
            reals = tensors_in(step.operation.run(lambda leaf: self._reals.get(id(leaf), leaf)))
            is_random = not torch.equal(random_state, torch.get_rng_state())
            pairs = list(zip(step.results, reals))
            self._reals.update((id(fake), real) for fake, real in pairs)
            step.has_failed = is_random or len(pairs) < len(step.results)
            step.has_failed |= not all(real.is_cpu and real.dtype == fake.dtype for fake, real in pairs)


def written_by(op: str, operation: Operation) -> list[torch.Tensor]:
    """The operands that an operator updates in place."""
    if operation.kwargs.get("out") is not None:
        return tensors_in(operation.kwargs["out"])
    if op != "requires_grad_" and (_IN_PLACE.search(op) or operation.kwargs.get("inplace")):
        return tensors_in([*operation.args, *operation.kwargs.values()][:1])
    return [] if is_built_in(operation.func) else tensors_in(operation.leaves)


def _storage(tensor: torch.Tensor) -> int:
    has_one = type(tensor) is private.FakeTensor and tensor.layout == torch.strided
    return private.storage_id(tensor) if has_one else id(tensor)
