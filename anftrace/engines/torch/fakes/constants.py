"""The values of small tensors that follow from sizes and buffers alone: positions, causal masks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from anftrace.engines.torch import private
from anftrace.engines.torch.ir.graph import Node
from anftrace.engines.torch.rules import plain_name
from anftrace.shapes import Clash

_MOST_ELEMENTS = 1 << 18
_FACTORIES = {"arange", "tensor", "as_tensor", "zeros", "ones", "full", "eye"}
# Listed one by one, since an operator that is random or reads blank memory has no one value.
_FOLLOWED = """add sub mul neg eq ne lt le gt ge all any max min sum cumsum sort triu tril masked_fill getitem
    view reshape expand expand_as repeat squeeze unsqueeze to cpu long int bool float clone contiguous detach
    remainder floor_divide clamp index_select flip roll cat stack abs flatten transpose"""
_COMPUTED = _FACTORIES | set(_FOLLOWED.split())
_READERS = {"__bool__", "__int__", "__index__", "__float__", "item", "tolist"}


class Lookup(NamedTuple):
    """Known indices into an axis of a table. `table` and `indices` are operands."""

    table: int
    axis: int
    indices: int
    least: int
    most: int
    code: str
    wraps: bool  # whether a negative index counts from the end

    def check(self, node: Node) -> None:
        """Fake tensors don't, though a sequence may be longer than its table of positions."""
        rows = (node.operands[self.table].type[1] or ())[self.axis]
        if type(rows) is int and (self.most >= rows or self.least < -rows * self.wraps):
            row = self.most if self.most >= rows else self.least
            message = f"row {row} is looked up, but the table has {rows} rows"
            raise Clash(message, (self.table, self.axis), code=self.code)


class Constants:
    """An update in place, also through a view, moves a tensor's version on and so makes its value unknown."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[torch.Tensor, int, torch.Tensor]] = {}

    def learn(self, fake: torch.Tensor, real: torch.Tensor) -> None:
        if real.numel() <= _MOST_ELEMENTS and real.is_cpu and not fake.is_inference():
            self._known[id(fake)] = fake, private.version(fake), real

    def value(self, fake: object) -> torch.Tensor | None:
        known = self._known.get(id(fake))
        return known[2] if known and known[1] == private.version(known[0]) else None

    def extremes(self, fake: object) -> tuple[int, int] | None:
        """The least and the greatest value of a known tensor of indices."""
        real = self.value(fake)
        with private.no_dispatch(), private.no_function_modes():
            if real is None or real.dtype not in (torch.int64, torch.int32) or not real.numel():
                return None
            return int(real.min()), int(real.max())

    def lookups(self, node: Node, args: Sequence[Any]) -> list[Lookup]:
        places: list[tuple[int, int, int, Any]] = []  # the table, its axis, and the index with its tensor
        if node.op == "embedding" and len(args) > 1:
            table = int(not args[0].is_floating_point())  # ATen has the table first.
            places = [(table, 0, 1 - table, args[1 - table])]
        elif node.op in ("index_select", "gather") and len(args) == 3 and type(args[1]) is int:
            places = [(0, args[1] % len(shape), 1, args[2])] if (shape := node.operands[0].type[1]) else []
        elif node.op == "__getitem__":
            keys, index = args[1] if type(args[1]) is tuple else (args[1],), 0
            for axis, key in enumerate(key for key in keys if key is not None):
                if isinstance(key, torch.Tensor) and key.dtype in (torch.int64, torch.int32):
                    places.append((0, axis, index := index + 1, key))
                elif not isinstance(key, slice) and type(key) is not int:  # It may take any number of axes.
                    break
        code = "shape.embedding" if node.op == "embedding" else "index.range"
        return [
            Lookup(table, axis, index, *ends, code, wraps=node.op == "__getitem__")
            for table, axis, index, tensor in places
            if (ends := self.extremes(tensor))
        ]

    def answer(self, node: Node, func: Any, args: Sequence[Any]) -> Any:
        """The Python value that the operator reads from a known tensor, or else None."""
        if node.op not in _READERS or (real := self.value(args[0])) is None:
            return None
        with private.no_dispatch():
            return func(real)

    def as_sizes(self, args: Sequence[Any]) -> list[Any]:
        """With a number for each known scalar, as when a recurrent layer sizes its state by one."""
        values = map(self.value, args)
        with private.no_dispatch():
            return [arg if real is None or real.dim() else real.item() for arg, real in zip(args, values)]

    def operands(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[int, Any] | None:
        """The operands' values by id, if the result can be computed. Ask before the operator runs."""
        if node.op == "data":  # What is written through it leaves the version as it is.
            self._known.pop(id(args[0]), None)
        if (args and isinstance(args[0], torch.Tensor) and id(args[0]) not in self._known) or (
            plain_name(node.op) not in _COMPUTED
        ):
            return None
        leaves = private.tree_flatten((args, kwargs))[0]
        if any(isinstance(leaf, torch.SymInt | torch.SymFloat | torch.SymBool) for leaf in leaves):
            return None
        values = {id(leaf): self.value(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)}
        return None if any(value is None for value in values.values()) else values

    def compute(
        self, func: Any, arguments: tuple[Any, Any], values: Mapping[int, torch.Tensor], result: Any
    ) -> None:
        fakes = result if isinstance(result, tuple) else (result,)
        counts = [fake.numel() if isinstance(fake, torch.Tensor) else None for fake in fakes]
        if not all(type(count) is int and count <= _MOST_ELEMENTS for count in counts):
            return
        with private.no_dispatch():
            args, kwargs = private.tree_map_only(torch.Tensor, lambda t: values[id(t)].clone(), arguments)
            try:
                reals = func(*args, **kwargs)
            except (RuntimeError, AssertionError):  # The model's device may not be here.
                return
        for fake, real in zip(fakes, reals if isinstance(reals, tuple) else (reals,)):
            self.learn(fake, real)
