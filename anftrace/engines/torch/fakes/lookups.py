"""Indices whose values are known, such as positions, against the tables that they look into."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from anftrace.engines.torch import private
from anftrace.engines.torch.fakes.values import Values
from anftrace.engines.torch.ir.graph import Node
from anftrace.shapes import Clash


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
            is_label = node.op in ("cross_entropy", "nll_loss")
            message = f"row {row} is looked up, but the table has {rows} rows"
            message = f"label {row} is out of range for {rows} classes" if is_label else message
            raise Clash(message, (self.table, self.axis), code=self.code)


def extremes(values: Values, fake: Any) -> tuple[int, int] | None:
    """The least and the greatest value of a known tensor of indices."""
    with private.no_function_modes():
        reals = values.get([fake]) if getattr(fake, "dtype", None) in (torch.int64, torch.int32) else None
    with private.no_dispatch(), private.no_function_modes():
        return (int(reals[0].min()), int(reals[0].max())) if reals and reals[0].numel() else None


def lookups(values: Values, node: Node, args: Sequence[Any]) -> list[Lookup]:
    if node.op in ("cross_entropy", "nll_loss") and len(args) > 1 and len(args[0].shape) > 1:
        # A label below 0 may be the one to ignore.
        ignored = node.kwargs.get("ignore_index", -1)
        ends = extremes(values, args[1]) if type(ignored) is int and ignored < 0 else None
        return [Lookup(0, 1, 1, 0, ends[1], "index.range", wraps=False)] if ends else []
    code = "shape.embedding" if node.op == "embedding" else "index.range"
    return [
        Lookup(table, axis, index, *ends, code, wraps=node.op == "__getitem__")
        for table, axis, index, tensor in places(node, args)
        if (ends := extremes(values, tensor))
    ]


def places(node: Node, args: Sequence[Any]) -> list[tuple[int, int, int, Any]]:
    """Where a node looks up rows: the table's operand, its axis, and the indices' operand and tensor."""
    if node.op == "embedding" and len(args) > 1:
        table = int(not args[0].is_floating_point())  # ATen has the table first.
        return [(table, 0, 1 - table, args[1 - table])]
    if node.op in ("index_select", "gather") and len(args) == 3 and type(args[1]) is int:
        return [(0, args[1] % len(shape), 1, args[2])] if (shape := node.operands[0].type[1]) else []
    found: list[tuple[int, int, int, Any]] = []
    if node.op == "__getitem__":
        keys = args[1] if type(args[1]) is tuple else (args[1],)
        for axis, key in enumerate(key for key in keys if key is not None):
            if isinstance(key, torch.Tensor) and key.dtype in (torch.int64, torch.int32):
                found.append((0, axis, len(found) + 1, key))
            elif not isinstance(key, slice) and type(key) is not int:  # It may take any number of axes.
                break
    return found
