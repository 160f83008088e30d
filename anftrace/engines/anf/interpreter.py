"""The abstract interpreter: one evaluator per graph, and a cache per argument types."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import Literal

from anftrace import Collector, Tracer
from anftrace.engines._shared.sizes import Clash, Source, Unknown
from anftrace.engines.anf import primitives
from anftrace.engines.anf.adapter import AnfAdapter
from anftrace.engines.anf.context import Activation, Argument, Context, Part, Run
from anftrace.engines.anf.ir import (
    Abstract,
    Array,
    Closure,
    Graph,
    Name,
    Node,
    Path,
    Record,
    Special,
    leaves,
    literal,
    to_value,
    widen,
)

_MAX_NESTING = 120
_MAX_STEPS = 300_000
# How long recursion and loops are followed exactly, before their types are widened.
_EXACT_RECURSION = 16
_EXACT_PASSES = 32
_UNSURE_PASSES = 4
_INDEX = Array("i64", (), is_python=True)


class Evaluator:
    """Evaluates one function, and remembers the result for each tuple of argument types."""

    def __init__(self) -> None:
        self.cache: dict[tuple[Abstract, ...], Activation] = {}
        self.active: list[Activation] = []


class Interpreter:
    def __init__(self, collector: Collector | None) -> None:
        self.tracer = Tracer(AnfAdapter(), name="anf")
        self.collector = collector
        self.errors = self.undecided = 0
        self._evaluators: dict[Graph, Evaluator] = {}
        self._reported: set[Hashable] = set()
        self._nesting = self._steps = 0

    def run(self, graph: Graph, arguments: Sequence[Abstract]) -> Context:
        context = Context(Activation(graph, tuple(arguments)))
        self._solve(context)
        return context

    def _report(self, node: Node, context: Context, clash: Clash, help: str | None = None) -> Abstract:
        code = clash.code or f"shape.{node.op.rpartition('.')[2].strip('()=')}"
        severity: Literal["note", "error"] = "note" if code.startswith("undecided") else "error"
        self.errors += severity == "error"
        self.undecided += severity == "note"
        if self.collector and (key := (str(node.location), str(clash))) not in self._reported:
            self._reported.add(key)
            notes = context.loop_history() if severity == "error" else []
            self.collector.add(
                str(clash), severity=severity, code=code, blame=clash.blame, help=help, notes=notes
            )
        return Special.UNKNOWN

    def _evaluate(self, context: Context) -> Abstract:
        activation = context.activation
        graph = activation.graph
        activation.values = dict(zip(graph.parameters, activation.arguments))
        self._nesting += 1
        with self.tracer.enter_evaluator(graph, context):
            for node in graph.nodes:
                self._steps += 1
                activation.runs.pop(node, None)
                with self.tracer.enter_node(node, context):
                    try:
                        value = self._apply(node, context)
                    except Clash as clash:
                        value = self._report(node, context, clash)
                activation.values[node] = value
                if value is Special.NEVER:
                    break
            else:
                value = activation.value(graph.result.node)
        self._nesting -= 1
        return value

    def _apply(self, node: Node, context: Context) -> Abstract:
        inputs = [context.activation.value(use.node) for use in node.inputs]
        match node.op, inputs:
            case "undecided", _:
                raise Clash(node.detail, code="undecided.syntax")
            case "undefined", _:
                return self._report(
                    node, context, Clash(node.detail[0], code="name.undefined"), node.detail[1]
                )
            case "tuple" | "list" | "slice", _:
                return Record(node.op, tuple(inputs))
            case "closure", _:
                return Closure(node.graphs[0], tuple(inputs))
            case (("if" | "loop" | "call"), _) if self._nesting > _MAX_NESTING or self._steps > _MAX_STEPS:
                raise Clash("the program is too deep or too long to follow further", code="undecided.limit")
            case "if", _:
                return self._branch(node, context, inputs)
            case "loop", _:
                return self._loop(node, context, inputs)
            case "call", [Closure() as function, *_]:
                return self._call(node, context, function)
            case "unpack", [Record("tuple" | "list", items)]:
                if len(items) != node.detail[1]:
                    raise Clash(
                        f"can't unpack {len(items)} values into {node.detail[1]}", code="shape.unpack"
                    )
                return items[int(node.detail[0])]
        return self._primitive(node, *context.activation.primitive(node))

    def _primitive(
        self, node: Node, op: str, inputs: list[Abstract], keywords: Sequence[str] = ()
    ) -> Abstract:
        flat = [leaf for value in inputs for _, leaf in leaves(value)]
        if Special.UNBOUND in inputs:
            name = node.inputs[inputs.index(Special.UNBOUND)].name
            raise Clash(f"`{name}` is not assigned on the way here", code="name.undefined")
        if Special.UNKNOWN in flat:
            return Special.UNKNOWN
        try:
            return primitives.abstract(primitives.apply(op, inputs, keywords))
        except Unknown:
            types = ", ".join(str(to_value(value)) for value in inputs)
            name = op.removeprefix("builtins.").removesuffix("()")
            raise Clash(f"`{name}` on ({types}) is not covered", code="undecided.operation") from None

    def _begin(
        self,
        node: Node,
        context: Context,
        graph: Graph,
        arguments: list[Argument],
        values: Sequence[Abstract],
    ) -> Context:
        runs = context.activation.runs.setdefault(node, [])
        runs.append(Run(Activation(graph, tuple(values)), arguments))
        return context.child(node, len(runs) - 1)

    def _call(self, node: Node, context: Context, function: Closure) -> Abstract:
        graph = function.graph
        arguments = [Argument(Part(use.node)) for use in graph.bind(node.inputs[1:], node.detail)]
        arguments += [Argument(Part(node.inputs[0].node, (i,))) for i in range(graph.captured)]
        values = tuple(context.activation.value(*argument.part) for argument in arguments)
        evaluator = self._evaluators.setdefault(graph, Evaluator())
        exact, errors = values, self.errors
        outer = evaluator.active[-1].arguments if len(evaluator.active) >= _EXACT_RECURSION else exact
        values = tuple(map(widen, outer, exact))
        known = evaluator.cache.get(values)
        if known in evaluator.active and known is not None:
            known.is_recursive = True
            if known.is_endless:
                raise Clash(f"`{graph.name}` calls itself without end", code="call.recursion")
            return known.result
        callee = self._begin(node, context, graph, arguments, values)
        if known is None:
            self._solve(callee)
        else:
            context.activation.runs[node][-1] = Run(known, arguments)
        if self.errors == errors:
            self._note_losses(node, context, graph, outer, exact)
        return (known or callee.activation).result

    def _solve(self, context: Context) -> None:
        """Evaluate a call. If it meets itself, go round until its result holds for the inner call too."""
        activation = context.activation
        evaluator = self._evaluators.setdefault(activation.graph, Evaluator())
        evaluator.cache[activation.arguments] = activation
        evaluator.active.append(activation)
        while True:
            guess = activation.result
            activation.result = widen(guess, self._evaluate(context))
            if not activation.is_recursive or activation.is_endless:
                break
            if activation.result == guess:
                others = [a for e in self._evaluators.values() for a in e.active if a is not activation]
                if guess is not Special.NEVER or any(a.is_recursive and a.result is guess for a in others):
                    break
                activation.is_endless = True
            for other in self._evaluators.values():  # What was cached meanwhile rests on the old guess.
                other.cache = {active.arguments: active for active in other.active}
        evaluator.active.pop()

    def _branch(self, node: Node, context: Context, inputs: list[Abstract]) -> Abstract:
        truth = self._primitive(node, "truth", inputs[:1])
        taken = truth.number if isinstance(truth, Array) else None
        arguments = [Argument(Part(use.node)) for use in node.inputs[1:]]
        graphs = node.graphs if taken is None else [node.graphs[0 if taken else 1]]
        results = [self._evaluate(self._begin(node, context, g, arguments, inputs[1:])) for g in graphs]
        activation = context.activation
        activation.exits[node] = [
            index for index, result in enumerate(results) if result is not Special.NEVER
        ]
        if conflict := _conflict(results[0], results[-1]):
            path, what, blame = conflict
            if all(
                isinstance(run.activation.result_at(path), Closure | Name) for run in activation.runs[node]
            ):
                raise Clash("which function this gives depends on the data", code="undecided.operation")
            activation.unjoined[node] = path
            a, b = (to_value(run.activation.result_at(path)) for run in activation.runs[node])
            code = "dtype.join" if what == "dtypes" else "shape.join"
            raise Clash(f"the branches give different {what}: {a} vs {b}", *blame, code=code)
        return widen(results[0], results[-1])

    def _loop(self, node: Node, context: Context, inputs: list[Abstract]) -> Abstract:
        body, *test = node.graphs
        count = len(inputs) - (not test)
        state = tuple(inputs[:count])
        arguments = [Argument(Part(use.node)) for use in node.inputs]
        length = Special.UNKNOWN if test else self._primitive(node, "builtins.len", inputs[count:])
        trips = length.number if isinstance(length, Array) and type(length.number) is int else None
        result: Abstract = Special.NEVER
        exits = context.activation.exits[node] = []
        errors, unsure, last_run = self.errors, 0, None
        for done in itertools.count():
            goes_on = None if trips is None else done < trips
            if test:
                truth = self._evaluate(self._begin(node, context, test[0], list(arguments), state))
                goes_on = truth.number if isinstance(truth, Array) else None
            if not goes_on:
                result = widen(result, Record("tuple", state))
                exits += [] if last_run is None else [last_run]
                unsure += 1
            if goes_on is False:
                break
            is_counted = trips is not None and trips <= _EXACT_PASSES
            extra = [] if test else [inputs[count], literal(done) if is_counted else _INDEX]
            inner = self._begin(node, context, body, list(arguments), [*state, *extra])
            inner.activation.pass_number, last_run = done + 1, inner.index
            after = self._evaluate(inner)
            if self.errors > errors or not isinstance(after, Record):
                return after if after is Special.NEVER else Special.UNKNOWN
            following = after.items
            if done >= _EXACT_PASSES or unsure > _UNSURE_PASSES:
                self._note_losses(node, context, body, state, following)
                following = tuple(map(widen, state, following))
            if following == state and not is_counted:
                exits.append(last_run)
                return widen(result, Record("tuple", state))
            state = following
            arguments[:count] = [Argument(Part(body.result.node, (i,)), last_run) for i in range(count)]
        return result

    def _note_losses(
        self, node: Node, context: Context, graph: Graph, old: Sequence[Abstract], new: Sequence[Abstract]
    ) -> None:
        """Widening may lose a number harmlessly, but to lose a type leaves things unchecked."""
        for parameter, before, after in zip(graph.parameters, old, new):
            if _conflict(before, after) and (node, parameter) not in self._reported:
                self._reported.add((node, parameter))
                change = f"`{parameter.name}` keeps changing ({to_value(before)}, then {to_value(after)})"
                clash = Clash(f"{change}, so what depends on it was not checked", code="undecided.widening")
                self._report(node, context, clash)


def _conflict(a: Abstract, b: Abstract, path: Path = ()) -> tuple[Path, str, list[Source]] | None:
    """The first part in which two values can't be one type: where, how, and whom to blame."""
    if isinstance(a, Special) or isinstance(b, Special) or a == b:
        return None
    if isinstance(a, Record) and isinstance(b, Record) and (a.kind, len(a.items)) == (b.kind, len(b.items)):
        found = (_conflict(m, n, (*path, i)) for i, (m, n) in enumerate(zip(a.items, b.items)))
        return next(filter(None, found), None)
    if not isinstance(a, Array) or not isinstance(b, Array):
        return (
            None
            if isinstance(a, Closure) and isinstance(b, Closure) and a.graph is b.graph
            else (path, "types", [])
        )
    if a.shape is not None and b.shape is not None:
        if len(a.shape) != len(b.shape):
            return path, "shapes", [(0, "rank"), (1, "rank")]
        for axis, (m, n) in enumerate(zip(a.shape, b.shape)):
            if type(m) is int and type(n) is int and m != n:
                return path, "shapes", [(0, axis), (1, axis)]
    if a.dtype != b.dtype and "?" not in (a.dtype, b.dtype) and not (a.is_python or b.is_python):
        return path, "dtypes", [(0, "dtype"), (1, "dtype")]
    return None
