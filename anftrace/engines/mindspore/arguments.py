"""A node's operands, as a shape rule asks for them."""

from __future__ import annotations

from anftrace.engines.mindspore.nodes import Node
from anftrace.shapes import Shape, Size, Unknown, axes_of


class Arguments:
    """`leaves` are the operands with each written-out tuple opened. Blame and origins count those."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.leaves: list[Node] = []
        groups = []
        for operand in node.operands:
            parts = operand.items if node.is_builtin and operand.items else [operand]
            groups.append(range(len(self.leaves), len(self.leaves) + len(parts)))
            self.leaves += parts
        count = len(groups) - len(node.keywords)
        self.positional, self.named = groups[:count], dict(zip(node.keywords, groups[count:]))

    def find(self, position: int, *names: str) -> range | None:
        """The leaves of one argument, if it was given."""
        if position < len(self.positional):
            return self.positional[position]
        return next((self.named[name] for name in names if name in self.named), None)

    def shape_of(self, leaf: int) -> Shape:
        value = self.leaves[leaf].value
        if value is not None and value.kind == "opaque" and value.dtype[-1:].isdigit():
            return []  # a Python number
        return axes_of(leaf, value.shape if value else None)

    def shapes(self, position: int) -> list[Shape]:
        if not (leaves := self.find(position)):
            raise Unknown
        return [self.shape_of(leaf) for leaf in leaves]

    def shape(self, position: int) -> Shape:
        if position >= len(self.positional) or self.node.operands[position].items is not None:
            raise Unknown
        return self.shapes(position)[0]

    def sizes_of(self, leaf: int) -> list[Size]:
        source = self.leaves[leaf].source
        if source.numbers is None:
            raise Unknown
        return [Size(number, (leaf, ("element", index))) for index, number in enumerate(source.numbers)]

    def sizes(self, position: int, *names: str) -> list[Size]:
        """The integers of one argument: none if it was left out, or is None."""
        leaves = self.find(position, *names) or ()
        given = [leaf for leaf in leaves if self.leaves[leaf].source.name != "None"]
        return [size for leaf in given for size in self.sizes_of(leaf)]

    def rest(self, position: int, *names: str) -> list[Size]:
        """The integers of `f(x, (1, 2))` or of `f(x, 1, 2)`."""
        positions = range(position, max(len(self.positional), position + 1))
        return [size for each in positions for size in self.sizes(each, *names)]

    def number(self, position: int, *names: str, default: int | None = None) -> int:
        found = known(self.sizes(position, *names)) or ([] if default is None else [default])
        if len(found) != 1:
            raise Unknown
        return found[0]


def known(sizes: list[Size]) -> list[int]:
    numbers = [size.number for size in sizes if size.number is not None]
    if len(numbers) < len(sizes):
        raise Unknown
    return numbers
