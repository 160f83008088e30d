"""State that is in no dict or list. Each function here notes some, and gives what puts it back."""

from __future__ import annotations

import array
import contextlib
import operator
import random
import sys
import types
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from anftrace.engines.torch import private

Reset = Callable[[], object]
_MAX_ARRAY_BYTES = 1 << 20


@contextlib.contextmanager
def keeping_random_states() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for reset in of_random_states():
            stack.callback(reset)
        yield


def of_random_states() -> list[Reset]:
    """Python's, PyTorch's on the CPU, and NumPy's."""
    found: list[Reset] = [partial(random.setstate, random.getstate()), _of_generator(torch.default_generator)]
    if numpy := sys.modules.get("numpy"):
        found.append(partial(numpy.random.set_state, numpy.random.get_state(legacy=False)))
    return found


def of_opaque(value: Any) -> Reset | None:
    """For a random generator or a small array."""
    if isinstance(value, torch.Generator):
        return _of_generator(value)
    if type(value) is random.Random:
        return partial(value.setstate, value.getstate())
    if isinstance(value, bytearray | array.array) and len(value) <= _MAX_ARRAY_BYTES:
        return partial(operator.setitem, value, slice(None), value[:])
    if numpy := sys.modules.get("numpy"):
        if isinstance(value, numpy.random.RandomState):
            return partial(value.set_state, value.get_state(legacy=False))
        if isinstance(value, numpy.random.Generator):
            return partial(setattr, value.bit_generator, "state", value.bit_generator.state)
        if type(value) is numpy.ndarray and value.flags.writeable and value.nbytes <= _MAX_ARRAY_BYTES:
            return partial(numpy.copyto, value, value.copy())
    return None


def of_slots(holder: object) -> tuple[Reset, list[Any]]:
    """Also gives what the slots hold."""
    kinds = [kind for kind in type(holder).__mro__ if "__slots__" in vars(kind)]
    slots = [
        slot for kind in kinds for slot in vars(kind).values() if type(slot) is types.MemberDescriptorType
    ]
    held = {}
    for slot in slots:
        with contextlib.suppress(AttributeError):
            held[slot] = slot.__get__(holder)

    def reset() -> None:
        for slot in slots:
            with contextlib.suppress(AttributeError):
                slot.__set__(holder, held[slot]) if slot in held else slot.__delete__(holder)

    return reset, list(held.values())


def of_class(kind: type) -> Reset:
    before = dict(vars(kind))

    def reset() -> None:
        for name in vars(kind).keys() - before.keys():
            if not name.startswith("__"):  # Python's own notes, such as `__annotations__`
                delattr(kind, name)
        for name, value in before.items():
            if vars(kind).get(name) is not value:
                setattr(kind, name, value)

    return reset


def _of_generator(generator: torch.Generator) -> Reset:
    with private.no_function_modes(), private.no_dispatch():
        return partial(generator.set_state, generator.get_state())
