"""Walking down the stack, and joining each graph's parameters and free variables to the nodes behind them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from anftrace import Value
from anftrace.engines.mindspore import operations, rules
from anftrace.engines.mindspore.dump import Dump, Graph, Statement
from anftrace.engines.mindspore.markers import Marker
from anftrace.engines.mindspore.nodes import Activation, Call, Node
from anftrace.engines.mindspore.types import is_tensor

_PARAMETER = re.compile(r"%?para\d+_?[фΦ]?")
_MAX_ENCLOSING = 64


def module_path(scope: str) -> str:
    """`Default/block-Block/4-Dense` gives `block.4`."""
    return ".".join(cell.rpartition("-")[0] for cell in scope.split("/") if "-" in cell)


class Linker:
    def __init__(self, dump: Dump, markers: Sequence[Marker]) -> None:
        self.markers = markers
        self.graphs = {graph.name: graph for graph in dump.graphs}
        self.live: dict[str, Activation] = {}  # the latest visit to each graph
        self.live_stale: list[str] = []
        self.serials = itertools.count()
        self.inputs = {
            _position(token): _input(token, value, token in dump.weights)
            for token, value in dump.parameters.items()
        }
        self.weights = {node.name: node for node in self.inputs.values() if node.op == "weight"}
        self.invariants: dict[str, dict[str, Node]] = {}
        self.recursive_calls: dict[str, list[Marker]] = {}
        for marker, following in itertools.zip_longest(markers, markers[1:]):
            is_direct = following is not None and not following.left_out
            callee = following.graph.name if is_direct else marker.statement.callee[1:]
            self.recursive_calls.setdefault(callee, []).extend([marker] * marker.is_stale)

    def calls(self) -> list[Call]:
        """The stack, outermost first."""
        calls: list[Call] = []
        arguments: list[Node] | None = None
        previous: Marker | None = None
        for marker in self.markers:
            if previous and _is_operand_of(previous, marker):
                activation = calls[-1].activations[-1]
            else:
                if marker.left_out:
                    self.skip_rounds(previous, arguments)
                    arguments = None
                activation = self.enter(marker, arguments)
            at = activation.nodes[marker.statement.result]
            if not (calls and self.continues(calls[-1], activation)):
                calls.append(self.call(activation, at))
            calls[-1].at = at
            calls[-1].left_out += marker.left_out
            if activation not in calls[-1].activations[-1:]:
                calls[-1].activations.append(activation)
            arguments = [
                self.operand(text, activation, marker.statement) for text in marker.statement.arguments
            ]
            if at.is_method and marker.statement.callee.startswith("%"):
                arguments.insert(0, at.operands[0])
            previous = marker
        return calls

    def continues(self, call: Call, activation: Activation) -> bool:
        graph = activation.graph
        return activation in call.activations[-1:] or (graph.is_block and graph.function == call.name)

    def call(self, activation: Activation, at: Node) -> Call:
        whole = self.whole(activation)
        parameters = list(whole.parameters.values())
        if not parameters and whole.graph is self.markers[0].graph:
            parameters = [node for node in self.inputs.values() if node.op == "input"]
        return Call(activation.graph.function, activation.graph.location, parameters, at)

    def skip_rounds(self, before: Marker | None, arguments: list[Node] | None) -> None:
        """Forget what belongs to an earlier round, but for the arguments that no round changes."""
        while self.live_stale:
            self.live.pop(self.live_stale.pop(), None)
        graph = before and self.entered_by(before)
        if not graph or arguments is None or len(arguments) != len(graph.parameters):
            return
        again = self.recursive_calls.get(graph.name)
        self.invariants[graph.name] = {
            token: argument
            for index, (token, argument) in enumerate(zip(graph.parameters, arguments))
            if again and all(_passes_on(call, index, graph, token) for call in again)
        }

    def entered_by(self, marker: Marker) -> Graph | None:
        """The graph that a statement calls, where its callee's marker is lost."""
        if marker.statement.callee.startswith("@"):
            return self.graphs.get(marker.statement.callee[1:])
        activation = self.live.get(marker.graph.name)
        op = activation and activation.nodes[marker.statement.result].op
        graphs = [g for g in map(self.graphs.get, self.recursive_calls) if g and not g.is_block]
        named = [graph for graph in graphs if graph.function == op]
        return named[0] if len(named) == 1 else None

    def activate(self, graph: Graph, is_stale: bool, arguments: list[Node] | None) -> Activation:
        if arguments is None or len(arguments) != len(graph.parameters):
            bound = self.invariants.get(graph.name, {}) if arguments is None else {}
        else:
            bound = dict(zip(graph.parameters, map(operations.without_keyword, arguments)))
        # What follows an `if` is a graph that takes the branches' results.
        start = next((node.location for node in bound.values() if node.op == "if" and graph.is_block), None)
        activation = self.live[graph.name] = Activation(graph, is_stale, start or graph.location)
        if is_stale:
            self.live_stale.append(graph.name)
        for token, value in _parameter_types(activation).items():
            node = Node("parameter", _name(token), location=graph.location, is_stale=is_stale)
            activation.parameters[token] = node
            if (argument := bound.get(token)) and (is_stale or not _contradict(argument.value, value)):
                node.operands, node.behind = [argument], argument.source
                node.value, node.is_stale = argument.value, argument.is_stale and is_stale
                if argument.op == "input" and graph.name == self.markers[0].graph.name:
                    node.name = argument.name  # MindSpore renames `y` after `z = y`.
            if is_stale:
                node.stale_value = value
            else:
                node.learn(value)
        return activation

    def enter(self, marker: Marker, arguments: list[Node] | None) -> Activation:
        graph = marker.graph
        if earlier := self.live.get(graph.name):
            for node in earlier.nodes.values():
                node.is_earlier |= node.is_stale
        if marker is self.markers[0] and not marker.left_out:  # Old versions list no inputs but these.
            arguments = [_input(token, None, is_weight=False) for token in graph.parameters]
        activation = self.activate(graph, marker.is_stale, arguments)
        self.run(activation)
        return activation

    def run(self, activation: Activation) -> None:
        for statement in activation.graph.statements:
            activation.nodes[statement.result] = self.node(statement, activation)

    def node(self, statement: Statement, activation: Activation) -> Node:
        operands = [self.operand(text, activation, statement) for text in statement.arguments]
        for operand, value in zip(operands, statement.argument_types):
            if not activation.is_stale or not operand.is_stale:
                operand.learn(value)
            else:
                operand.stale_value = operand.stale_value or value
        if statement.callee.startswith(("%", "$", "@")) or _PARAMETER.match(statement.callee):
            callee = self.operand(statement.callee, activation, statement)
        else:
            callee = self.named_callee(statement.callee, activation)
        if unpacked := operations.unpacked(callee, operands):
            return unpacked
        node = self.operation(callee, operands, statement)
        if node.op == "weight":
            return node
        node.location, node.scope = statement.location, statement.scope
        if node.location and not _lies_outside(statement, self.whole(activation)):
            node.location = replace(node.location, function=activation.graph.function)
        node.attributes += statement.attributes
        if node.op != "constant":
            node.name = statement.variable or f"%{next(self.serials)}"
        node.is_stale |= activation.is_stale and any(part.is_stale for part in (callee, *operands))
        if node.is_stale:
            node.stale_value = statement.result_type
            node.keeps_shape = rules.keeps_shape(node)
        else:
            node.value = statement.result_type
            node.numbers = node.numbers or rules.numbers(node)
            operations.fold(node)
        return node

    def operation(self, callee: Node, operands: list[Node], statement: Statement) -> Node:
        value = statement.result_type
        if callee.op == "resolve" and len(operands) == 2:
            node = operations.resolved(statement.arguments[0], statement.arguments[1], value)
        elif callee.op == "getattr" and len(operands) == 2 and operands[1].text:
            node = operations.attribute(operands[0], operands[1].text, value)
        else:
            return operations.application(callee, operands)
        if node.op == "constant" and node.name.startswith("self.") and is_tensor(value):
            return self.weight(module_path(statement.scope), node.name.removeprefix("self."), value) or node
        return node

    def weight(self, module: str, member: str, value: Value | None) -> Node | None:
        """A weight's name is its path from some cell around it, or only what its maker called it."""
        parts = [*module.split("."), member][-_MAX_ENCLOSING:]
        named = (self.weights.get(".".join(parts[start:])) for start in range(len(parts)))
        return next((weight for weight in named if weight and weight.value == value), None)

    def named_callee(self, text: str, activation: Activation) -> Node:
        # A parameter that is called is printed without its `%para0_`.
        return activation.parameters.get(f"%para0_{text}") or operations.primitive(text)

    def operand(self, text: str, activation: Activation, user: Statement) -> Node:
        if text.startswith("$("):
            owner, _, name = text[2:-1].lstrip("@").partition(":")
            found = self.free_variable(owner, name)
        elif text.startswith("%para"):
            found = self.parameter(text, activation, user)
        elif text.startswith("%"):
            found = activation.nodes.get(text)
        else:
            node = operations.constant(text)
            # A graph may read any variable of the function around it.
            node.is_stale = node.is_lookup and activation.is_stale
            return node
        name = _name(text.rpartition(":")[2].rstrip(")"))
        return found or Node("parameter", name, is_stale=activation.is_stale)

    def parameter(self, token: str, activation: Activation, user: Statement) -> Node | None:
        # A graph repeats the statements that it reads from outside, and their `x` is not its own `x`.
        for owner in self.enclosing(activation):
            if token in owner.parameters and not _lies_outside(user, owner):
                return owner.parameters[token]
        return self.inputs.get(_position(token))

    def free_variable(self, owner: str, name: str) -> Node | None:
        if (activation := self.activation_of(owner)) is None:
            return None
        return activation.parameters.get(f"%{name}") or self.inputs.get(_position(f"%{name}"))

    def activation_of(self, name: str | None) -> Activation | None:
        """The latest visit to a graph. One that the markers don't show has parameters that nothing feeds."""
        if name in self.live or name not in self.graphs:
            return self.live.get(name or "")
        return self.activate(self.graphs[name], True, None)

    def enclosing(self, activation: Activation | None) -> Iterator[Activation]:
        for _ in range(_MAX_ENCLOSING):
            if activation is None:
                return
            yield activation
            activation = self.activation_of(activation.graph.parent)

    def whole(self, activation: Activation) -> Activation:
        """The visit to the function that a branch or a loop is part of."""
        return next((a for a in self.enclosing(activation) if not a.graph.is_block), activation)

    def branch_results(self, branch: Node) -> list[Node]:
        """What each way through an `if` gives, for the ways that the dump prints."""
        results = []
        for way in [way for switch in branch.operands for way in switch.source.operands[1:3]]:
            if (graph := self.graphs.get(way.name[1:])) and graph.statements:
                self.run(activation := self.activate(graph, True, None))
                returned = activation.nodes[graph.statements[-1].result]
                results += [
                    replace(node, location=returned.location or node.location)
                    for node in returned.operands[:1]
                ]
        return results


def _input(token: str, value: Value | None, is_weight: bool) -> Node:
    return Node("weight" if is_weight else "input", _name(token), value=value)


def _name(token: str) -> str:
    name = _PARAMETER.sub("", token, 1)
    return "index" if name.startswith("@") else name  # the counter that a `for` gets


def _position(token: str) -> str:
    """An input goes by its number, as the name after that may change within a dump."""
    return token.partition("_")[0]


def _parameter_types(activation: Activation) -> dict[str, Value | None]:
    """A header may give no types, but the statements that read a parameter do."""
    types = dict(activation.graph.parameters)
    for statement in activation.graph.statements:
        for text, value in zip(statement.arguments, statement.argument_types):
            if text in types and types[text] is None and not _lies_outside(statement, activation):
                types[text] = value
    return types


def _contradict(passed: Value | None, received: Value | None) -> bool:
    """Whether an argument can't be what a parameter holds, as when a call reorders its arguments."""
    if not (passed and received and is_tensor(passed) and is_tensor(received)):
        return False
    is_static = all(value.shape is not None and None not in value.shape for value in (passed, received))
    return is_static and passed.shape != received.shape


def _lies_outside(statement: Statement, activation: Activation) -> bool:
    here, start = statement.location, activation.start
    if not (activation.graph.parent and here and start and here.file == start.file):
        return False
    # The jump back to a loop's test has the line of the loop, and is the graph's own all the same.
    is_own = statement.depth is not None or statement.callee.startswith("@")
    return not is_own and (here.end_line or 0) < (start.line or 0)


def _passes_on(call: Marker, index: int, graph: Graph, token: str) -> bool:
    """Whether a call that goes round again hands a graph the very parameter that it had."""
    itself = token if call.graph is graph else f"$(@{graph.name}:{token[1:]})"
    return call.statement.arguments[index : index + 1] == [itself]


def _is_operand_of(outer: Marker, inner: Marker) -> bool:
    """Old versions infer a node's operands under it, so two markers in a row can be one visit."""
    is_next = inner.graph is outer.graph and not inner.left_out
    return is_next and inner.statement.result in (outer.statement.callee, *outer.statement.arguments)
