"""What a traceback still holds: where each frame stood, and the tensors in its variables."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, TracebackType
from typing import NamedTuple

import torch
from torch import nn

from anftrace import Adapter, Location, Value
from anftrace.engines.torch import private
from anftrace.engines.torch.following import sites
from anftrace.engines.torch.ir.graph import to_value, type_of

_DOTTED_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*(?:\.\w+)*")
_MOST_TENSORS = 10
_MOST_ITEMS = 4096  # of one list or dict
_MAX_NESTING = 2
_LOAD = nn.Module.load_state_dict.__code__


class Held(NamedTuple):
    """A tensor in a variable."""

    name: str
    tensor: torch.Tensor


class Remains:
    """One frame of a traceback."""

    def __init__(self, entry: TracebackType) -> None:
        self.frame = entry.tb_frame
        self._site = self.frame.f_code, entry.tb_lasti
        self.is_users = sites.is_users(self._site) and not self.frame.f_code.co_filename.startswith("<frozen")
        self.tensors: list[Held] = []

    @property
    def location(self) -> Location | None:
        return sites.locate([self._site])

    def find_tensors(self, below: Sequence[Remains]) -> None:
        """Those that the failing expression names, and those given to the library code `below` it."""
        loading = next((each.frame.f_locals for each in below if each.frame.f_code is _LOAD), None)
        if loading:
            found = list(_misfits(loading["self"], loading["state_dict"]))
        else:
            given = next(filter(None, (list(each.arguments()) for each in reversed(below))), [])
            found = list(self._named())
            types = {type_of(held.tensor) for held in found}
            # Of a library's own variables, only those with something new to tell.
            found += [held for held in given if type_of(held.tensor) not in types]
            if not found and isinstance(self.frame.f_locals.get("self"), nn.Module):
                found = list(self.arguments())  # A module's own `raise` names none.
        first_names = {id(held.tensor): held for held in reversed(found)}
        self.tensors = [held for held in found if first_names[id(held.tensor)] is held][:_MOST_TENSORS]

    def arguments(self) -> Iterator[Held]:
        names, rest, keywords, variables = inspect.getargvalues(self.frame)
        for name in filter(None, [*names, rest, keywords]):
            yield from _tensors_in(name, variables.get(name))

    def _named(self) -> Iterator[Held]:
        variables = {**self.frame.f_globals, **self.frame.f_locals}
        for dotted in _DOTTED_NAME.findall(_spanned(self.location)):
            name, *attributes = dotted.split(".")
            value = variables.get(name)
            for attribute in attributes:
                if isinstance(value, torch.Tensor):
                    break
                name, value = f"{name}.{attribute}", _attribute(value, attribute)
            yield from _tensors_in(name, value)


def remains_of(error: BaseException) -> list[Remains]:
    """Outermost first."""
    frames, entry = [], error.__traceback__
    while entry is not None:
        frames.append(Remains(entry))
        entry = entry.tb_next
    return frames


def _spanned(location: Location | None) -> str:
    """The source text of a span."""
    if location is None or not (location.text and location.col and location.end_col):
        return ""
    lines = location.text.rstrip("\n").split("\n")
    lines[-1] = lines[-1][: location.end_col - 1]
    text = "\n".join(lines)[location.col - 1 :]
    return re.sub(r"^for .*? in ", "", text)  # A loop's variables are those of the pass before.


def _attribute(owner: object, name: str) -> object:
    """Without running a property, which could do anything."""
    if isinstance(owner, nn.Module):
        for held in (*private.own_tensors(owner), dict(owner.named_children())):
            if name in held:
                return held[name]
    return inspect.getattr_static(owner, name, None)


def _tensors_in(name: str, value: object, depth: int = 0) -> Iterator[Held]:
    if isinstance(value, torch.Tensor):
        yield Held(name, value)
    elif isinstance(value, list | tuple | dict) and depth < _MAX_NESTING:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        seen = set()
        for key, item in itertools.islice(items, _MOST_ITEMS):
            label = f"{name}[{key!r}]" if isinstance(key, str | int) else f"{name}[...]"
            for held in _tensors_in(label, item, depth + 1):
                # Of a batch's samples, only the first and the odd ones are worth a line.
                if isinstance(value, dict) or type_of(held.tensor) not in seen:
                    seen.add(type_of(held.tensor))
                    yield held


def _misfits(model: nn.Module, checkpoint: object) -> Iterator[Held]:
    for name, own in itertools.chain(model.named_parameters(), model.named_buffers()):
        saved = checkpoint.get(name) if isinstance(checkpoint, Mapping) else None
        if isinstance(saved, torch.Tensor) and type_of(saved)[1] != type_of(own)[1]:
            yield from (Held(name, own), Held(f"state_dict[{name!r}]", saved))


class RemainsAdapter(Adapter):
    """A frame's code is an evaluator, the frame is its one node, and the tensors are that node's operands."""

    def label(self, obj: CodeType | Remains | Held, ctx: None) -> str:
        if isinstance(obj, Held):
            return obj.name if obj.tensor.is_cpu else f"{obj.name} (on {obj.tensor.device})"
        if isinstance(obj, CodeType):
            return obj.co_name
        callee = re.match(r"(?:\w+\.)*(\w+)\(.*\)$", _spanned(obj.location), re.DOTALL)
        return callee[1] if callee else obj.frame.f_code.co_name

    def location(self, obj: CodeType | Remains | Held, ctx: None) -> Location | None:
        return obj.location if isinstance(obj, Remains) else None

    def value(self, obj: CodeType | Remains | Held, ctx: None) -> Value | None:
        return to_value(type_of(obj.tensor)) if isinstance(obj, Held) else None

    def key(self, obj: CodeType | Remains | Held, ctx: None) -> int:
        return id(obj)

    def operands(self, obj: CodeType | Remains | Held, ctx: None) -> list[Held]:
        return obj.tensors if isinstance(obj, Remains) else []
