"""A node as a rule sees it, and the table of rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from anftrace.engines.tflite.graph import Node, Tensor
from anftrace.shapes import Clash, Dim, RuleSet, Shape, Size, Unknown, axes_of

# A rule takes an `Op`, and returns the shape of the result that its `output` names.
RULES: RuleSet[Shape] = RuleSet()
rule = RULES.register


@dataclass
class Op:
    """Operands are numbered as in the file, absent ones included."""

    node: Node
    shape_of: Callable[[Tensor], tuple[Dim, ...] | None]
    known: Mapping[Tensor, list[Any]]  # the elements of small tensors
    output: int = 0

    def __getitem__(self, option: str) -> Any:
        return self.node.options.get(option, 0)

    def tensor(self, operand: int) -> Tensor | None:
        return self.node.inputs[operand] if operand < len(self.node.inputs) else None

    def axes(self, operand: int = 0, rank: int | None = None) -> Shape:
        tensor = self.tensor(operand)
        found = axes_of(operand, self.shape_of(tensor) if tensor else None)
        if rank is not None and len(found) != rank:
            raise Clash(f"{self.node.op} takes rank {rank} here, not {len(found)}", (operand, "rank"))
        return found

    def each(self) -> list[Shape]:
        return [self.axes(operand) for operand in range(len(self.node.inputs))]

    def elements(self, operand: int) -> Shape:
        tensor = self.tensor(operand)
        if tensor is None or tensor not in self.known:
            raise Unknown
        return [Size(value, (operand, ("element", i))) for i, value in enumerate(self.known[tensor])]

    def numbers(self, operand: int) -> list[int]:
        return [number(size) for size in self.elements(operand)]


def number(size: Size) -> int:
    if size.number is None:
        raise Unknown
    return size.number


def is_negative(size: Size) -> bool:
    """Whether it is a mark such as -1, for "all the rest"."""
    return size.number is not None and size.number < 0
