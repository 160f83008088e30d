"""What an evaluation leaves behind, for reports to read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from anftrace.engines.anf.ir import Abstract, Graph, Name, Node, Route, Special, literal, parts, to_value


class Portion(NamedTuple):
    """A node's value, or a part of it."""

    node: Node
    path: Route = ()


class PassedValue(NamedTuple):
    part: Portion
    invocation: int | None = None  # the earlier pass that made it, if not the caller


@dataclass(eq=False)
class Activation:
    """One graph, evaluated for one tuple of argument types. Calls with the same types share it."""

    graph: Graph
    arguments: tuple[Abstract, ...]
    result: Abstract = Special.NEVER
    values: dict[Node, Abstract] = field(default_factory=dict)
    invocations: dict[Node, list[Invocation]] = field(default_factory=dict)  # of a call, a branch or a loop
    exits: dict[Node, list[int]] = field(default_factory=dict)  # the invocations that it may end with
    unjoined: dict[Node, Route] = field(default_factory=dict)
    pass_number: int | None = None
    is_recursive: bool = False
    is_endless: bool = False

    def value(self, node: Node, path: Route = ()) -> Abstract:
        value: Abstract = node.detail if node.op == "constant" else self.values.get(node, Special.UNKNOWN)
        for index in path:
            value = parts(value)[index] if index < len(parts(value)) else Special.UNKNOWN
        return value

    def result_at(self, path: Route) -> Abstract:
        return self.value(self.graph.result.node, path)

    def primitive(self, node: Node) -> tuple[str, list[Abstract], Sequence[str]]:
        """The operation, arguments and keywords of a node that runs no graph."""
        inputs = [self.value(use.node) for use in node.inputs]
        if node.op == "unpack":
            return "unpack", [*inputs, *map(literal, node.detail)], ()
        if node.op == "call" and isinstance(inputs[0], Name):
            return inputs[0].path, inputs[1:], node.detail
        return node.op, inputs, node.detail or ()


class Invocation(NamedTuple):
    activation: Activation
    arguments: list[PassedValue]


@dataclass(eq=False)
class Context:
    """An activation as one chain of calls reached it. Origins need that: a shared one has many callers."""

    activation: Activation
    caller: Context | None = None
    site: Node | None = None
    index: int = 0
    _children: dict[tuple[Node, int], Context] = field(default_factory=dict)

    def child(self, site: Node, index: int) -> Context:
        activation = self.activation.invocations[site][index].activation
        if (site, index) not in self._children or self._children[site, index].activation is not activation:
            self._children[site, index] = Context(activation, self, site, index)
        return self._children[site, index]

    def argument(self, parameter: Node) -> tuple[Portion, Context] | None:
        if self.caller is None or self.site is None:
            return None
        arguments = self.caller.activation.invocations[self.site][self.index].arguments
        position = self.activation.graph.parameters.index(parameter)
        if position >= len(arguments):
            return None
        part, earlier = arguments[position]
        return part, self.caller if earlier is None else self.caller.child(self.site, earlier)

    def loop_history(self) -> list[str]:
        """For the innermost loop around here: which pass this is, and how the carried types got here."""
        context = self
        while context.caller and context.site and context.activation.pass_number is None:
            context = context.caller
        now = context.activation
        if context.caller is None or context.site is None:
            return []
        passes = [each.activation for each in context.caller.activation.invocations[context.site]]
        changes = []
        for index, parameter in enumerate(now.graph.parameters):
            values = [to_value(done.arguments[index]) for done in passes if done.graph is now.graph]
            if values[0] != values[-1] and {values[0].kind, values[-1].kind} != {"opaque"}:
                changes.append(f"`{parameter.name}` was {values[0]} on pass 1 and is {values[-1]} now")
        return ["; ".join([f"this is pass {now.pass_number} of the loop", *changes])]
