"""How a node computes a size from others, as a tree."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from anftrace.info.value import Dim

SLOT = "{}"  # the op of a leaf that stands for one of an origin's sources; its value is the index
WORDS = "words"  # the op of text that is no arithmetic; its parts are pieces of text, and slots
TIMES = ("x", "*")  # We write "x", and an engine's template may use either.

_PRECEDENCE = {"+": 1, "-": 1, "x": 2, "*": 2, "//": 2, "/": 2, "%": 2}
_INTEGER_OPS = {
    "+": operator.add,
    "-": operator.sub,
    "x": operator.mul,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
# A stored report may nest only so deep, so what lies below this is kept as text.
_MAX_DEPTH = 32


@dataclass(frozen=True, slots=True)
class Formula:
    """An operator such as "//" or a function such as "min", with its `parts`; or a leaf, with no `op`.

    An operator joins its parts from the left. A leaf's `value` is a number, text, or None if it is unknown.
    """

    op: str | None = None
    parts: tuple[Formula, ...] = ()
    value: Dim = None

    @classmethod
    def of(cls, op: str, parts: Iterable[Formula]) -> Formula:
        """As the constructor, but `(a + b) + c` becomes one sum of three parts."""
        parts = tuple(parts)
        if op in _PRECEDENCE and parts and parts[0].op == op:
            parts = parts[0].parts + parts[1:]
        return cls(op, parts)

    @property
    def is_function(self) -> bool:
        return self.op not in (None, SLOT, WORDS, *_PRECEDENCE)

    def walk(self) -> Iterator[Formula]:
        """This formula and all inside it, from left to right."""
        pending = [self]
        while pending:
            formula = pending.pop()
            yield formula
            pending += reversed(formula.parts)

    def slots(self) -> list[int]:
        return [leaf.value for leaf in self.walk() if leaf.op == SLOT and isinstance(leaf.value, int)]

    def filled(self, sizes: Sequence[Dim], depth: int = 0) -> Formula:
        """With the size of each source in place of its slot."""
        if self.op == SLOT:
            index = self.value
            return Formula(value=sizes[index] if isinstance(index, int) and index < len(sizes) else None)
        filled = Formula(self.op, tuple(part.filled(sizes, depth + 1) for part in self.parts), self.value)
        is_text = self.op == WORDS or (depth == _MAX_DEPTH and self.parts)
        return Formula(value=str(filled)) if is_text else filled

    def number(self) -> int | None:
        """The result, if this is integer arithmetic on known numbers."""
        if self.op is None:
            return self.value if isinstance(self.value, int) else None
        numbers = [number for part in self.parts if (number := part.number()) is not None]
        if self.op not in _INTEGER_OPS or not numbers or len(numbers) < len(self.parts):
            return None
        try:
            return functools.reduce(_INTEGER_OPS[self.op], numbers)
        except ZeroDivisionError:
            return None

    def needs_brackets(self, index: int) -> bool:
        """Whether the part at `index` does, as the sum in `(a + b) // 2` and in `c - (a + b)`."""
        part = self.parts[index]
        if self.op not in _PRECEDENCE:
            return False
        if part.op in _PRECEDENCE:
            inner, outer = _PRECEDENCE[part.op], _PRECEDENCE[self.op]
            return inner < outer or (inner == outer and index > 0)
        # A named size may be an expression itself, such as "N+1".
        return isinstance(part.value, str) and any(sign in part.value[1:] for sign in "+-*/%")

    def __str__(self) -> str:
        if self.op is None:
            return "?" if self.value is None else str(self.value)
        if self.op == SLOT:
            return f"{{{self.value}}}"
        texts = [f"({part})" if self.needs_brackets(i) else str(part) for i, part in enumerate(self.parts)]
        if self.is_function:
            return f"{self.op}({', '.join(texts)})"
        return "".join(texts) if self.op == WORDS else f" {self.op} ".join(texts)
