"""The dataflow that a dump stands for, once its names are resolved."""

from __future__ import annotations

from dataclasses import dataclass, field

from anftrace import Location, Value
from anftrace.engines.mindspore.dump import Graph


@dataclass(eq=False, slots=True)
class Node:
    """`value` is only ever the type at the time of the failure. One from another round is `stale_value`."""

    op: str
    name: str
    operands: list[Node] = field(default_factory=list)
    value: Value | None = None
    location: Location | None = None
    scope: str = ""
    is_stale: bool = False
    stale_value: Value | None = None
    keywords: list[str] = field(default_factory=list)  # the names of the last operands
    is_builtin: bool = False  # `op` means what MindSpore means by it, and is no name that the user chose
    is_method: bool = False  # the first operand is the receiver
    keeps_shape: bool = False  # that of its first operand
    is_lookup: bool = False  # it only names a function or a module
    numbers: list[int | None] | None = None  # an integer, or a shape
    text: str | None = None  # a string
    attributes: str = ""  # a primitive's, as printed
    is_earlier: bool = False  # it belongs to a round of a loop that is over
    behind: Node | None = None  # of a parameter: the node in the caller, through any number of calls

    @property
    def source(self) -> Node:
        return self.behind or self

    @property
    def items(self) -> list[Node] | None:
        """The parts of a tuple or list that was written out."""
        return self.source.operands if self.source.op == "tuple" else None

    def learn(self, value: Value | None) -> None:
        """Take a type that is known to be current, and hand it back to the callers that passed it."""
        pending = [(self, value)]
        while pending:
            node, value = pending.pop()
            if value is None or (node.value is not None and (node.value.dtype != "?" or value.dtype == "?")):
                continue
            node.value = value
            if node.op == "parameter":
                pending += [(argument, value) for argument in node.operands]
            elif node.keeps_shape and value.shape is not None:
                pending.append((node.operands[0], Value("?", value.shape)))
            elif node.op == "tuple" and len(node.operands) == len(value.items):
                pending += zip(node.operands, value.items)


@dataclass(eq=False, slots=True)
class Activation:
    """One visit to a graph."""

    graph: Graph
    is_stale: bool
    start: Location | None  # a statement above this is repeated from the graphs around
    parameters: dict[str, Node] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Call:
    """A Python function on the stack: its own graph, and those of the branches and loops that it is in."""

    name: str
    location: Location | None
    parameters: list[Node]
    at: Node
    activations: list[Activation] = field(default_factory=list)
    left_out: int = 0
