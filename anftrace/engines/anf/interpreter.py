"""The abstract interpreter: one evaluator per graph, and a cache per argument types."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace

from anftrace import Collector, Facet, Tracer
from anftrace.engines.anf import primitives
from anftrace.engines.anf.adapter import AnfAdapter
from anftrace.engines.anf.context import Activation, Context, Part, PassedValue, Run
from anftrace.engines.anf.ir import (
    Abstract,
    Array,
    Closure,
    Graph,
    Literal,
    Name,
    Node,
    Path,
    Record,
    Special,
    leaves,
    literal,
    parts,
    to_value,
    widen,
)
from anftrace.shapes import Clash, Unknown, operator_code

_MAX_NESTING = 120
_MAX_STEPS = 200_000
_MAX_PARTS = 500
_MAX_DEPTH = 40
# How long recursion and loops are followed exactly, before their types are widened.
_EXACT_RECURSION = 16
_EXACT_PASSES = 32
_UNSURE_PASSES = 4
# A `for` this short is run with its real indices, until the steps are spent: nested loops multiply.
_COUNTED_PASSES = 256
_COUNTED_STEPS = 20_000
_INDEX = Array("i64", (), is_python=True)
_FLAG = Array("bool", (), is_python=True)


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
        self._is_guessing = False
        # Lists have no identity here, so once one may have changed, every equal one is unknown.
        self._changed_lists: set[Abstract] = set()

    def run(self, graph: Graph, arguments: Sequence[Abstract]) -> Context:
        context = Context(Activation(graph, tuple(arguments)))
        self._solve(context)
        return context

    def _report(self, node: Node, context: Context, clash: Clash, help: str | None = None) -> Abstract:
        code = clash.code or operator_code(node.op.rpartition(".")[2].strip("()="))
        message, is_error = str(clash), not code.startswith("undecided")
        if is_error and self._is_guessing:
            message, code, is_error = f"{message}, if this is ever reached", "undecided.reach", False
        self.errors += is_error
        self.undecided += not is_error
        if self.collector and (key := (str(node.location), message)) not in self._reported:
            self._reported.add(key)
            self.collector.add(
                message,
                severity="error" if is_error else "note",
                code=code,
                blame=clash.blame,
                help=help,
                notes=context.loop_history() if is_error else [],
            )
        return Special.UNKNOWN

    def _enter(self, context: Context, *, is_guess: bool) -> Abstract:
        """Evaluate a branch or a pass. If the engine can't tell whether it runs, its faults are no errors."""
        was_guessing = self._is_guessing
        self._is_guessing |= is_guess
        result = self._evaluate(context)
        self._is_guessing = was_guessing
        return result

    def _current(self, value: Abstract) -> Abstract:
        return Special.UNKNOWN if self._changed_lists and value in self._changed_lists else value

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
        inputs = [self._current(context.activation.value(use.node)) for use in node.inputs]
        if node.op == "undecided" or node.op.endswith(("()", "=")):
            targets = [v for u in inputs for v in _within(u)] if node.op == "undecided" else inputs[:1]
            self._changed_lists.update(v for v in targets if isinstance(v, Record) and v.kind == "list")
        match node.op, inputs:
            case "undecided", _:
                raise Clash(node.detail, code="undecided.syntax")
            case "undefined", _:
                return self._report(
                    node, context, Clash(node.detail[0], code="name.undefined"), node.detail[1]
                )
            case "assigned", [value]:
                if value is Special.UNBOUND:
                    message = f"`{node.inputs[0].name}` is not assigned on the way here"
                    raise Clash(message, code="name.undefined")
                return value
            case "tuple" | "list" | "slice", _:
                return _limited(Record(node.op, tuple(inputs)))
            case "closure", _:
                return _limited(Closure(node.graphs[0], tuple(inputs)))
            case (("if" | "loop" | "call"), _) if self._nesting > _MAX_NESTING or self._steps > _MAX_STEPS:
                raise Clash("the program is too deep or too long to follow further", code="undecided.limit")
            case "if", _:
                return self._branch(node, context, inputs)
            case "loop", _:
                return self._loop(node, context, inputs)
            case "call", [Closure() as function, *_]:
                return self._call(node, context, function)
            case "unpack", [Record("tuple" | "list", items)] if len(items) == node.detail[1]:
                return items[int(node.detail[0])]
        if Special.UNKNOWN in inputs:
            return Special.UNKNOWN
        return self._primitive(*context.activation.primitive(node))

    def _primitive(self, op: str, inputs: list[Abstract], keywords: Sequence[str] = ()) -> Abstract:
        if any(leaf is Special.UNKNOWN for value in inputs for _, leaf in leaves(value)):
            return Special.UNKNOWN
        try:
            return _limited(primitives.abstract(primitives.apply(op, inputs, keywords)))
        except Unknown:
            types = ", ".join(str(to_value(value)) for value in inputs)
            name = op.removeprefix("builtins.").removesuffix("()")
            raise Clash(f"`{name}` on ({types}) is not covered", code="undecided.operation") from None

    def _begin(
        self,
        node: Node,
        context: Context,
        graph: Graph,
        arguments: list[PassedValue],
        values: Sequence[Abstract],
    ) -> Context:
        runs = context.activation.runs.setdefault(node, [])
        runs.append(Run(Activation(graph, tuple(values)), arguments))
        return context.child(node, len(runs) - 1)

    def _call(self, node: Node, context: Context, function: Closure) -> Abstract:
        graph = function.graph
        arguments = [PassedValue(Part(use.node)) for use in graph.bind(node.inputs[1:], node.detail)]
        arguments += [PassedValue(Part(node.inputs[0].node, (i,))) for i in range(graph.captured)]
        values = tuple(self._current(context.activation.value(*argument.part)) for argument in arguments)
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
        truth = self._primitive("truth", inputs[:1])
        taken = truth.number if isinstance(truth, Array) else None
        arguments = [PassedValue(Part(use.node)) for use in node.inputs[1:]]
        graphs = node.graphs if taken is None else [node.graphs[0 if taken else 1]]
        # Data can go either way. A plain value that the engine lost track of may well be fixed.
        is_on_data = isinstance(truth, Array) and not truth.is_python
        is_guess = taken is None and not is_on_data
        results = [
            self._enter(self._begin(node, context, graph, arguments, inputs[1:]), is_guess=is_guess)
            for graph in graphs
        ]
        activation = context.activation
        activation.exits[node] = [
            index for index, result in enumerate(results) if result is not Special.NEVER
        ]
        if conflict := _conflict(results[0], results[-1]):
            path, what, blame = conflict
            if truth is Special.UNKNOWN:
                return truth
            activation.unjoined[node] = path
            sides = [run.activation.result_at(path) for run in activation.runs[node]]
            a, b = map(to_value, sides)
            if is_guess or all(isinstance(side, Closure | Name | Literal) for side in sides):
                raise Clash(f"can't tell whether this gives {a} or {b}", code="undecided.join")
            code = "dtype.join" if what == "dtypes" else "shape.join"
            raise Clash(f"the branches give different {what}: {a} vs {b}", *blame, code=code)
        for use, *both in zip(graphs[0].result.node.inputs, parts(results[0]), parts(results[-1])):
            if both.count(Special.UNBOUND) == 1:
                clash = Clash(f"`{use.name}` is assigned on only one branch", code="undecided.join")
                self._report(node, context, clash)
        joined = widen(results[0], results[-1])
        # If `a` depends on the data, so does `a and b`.
        return replace(joined, is_python=False) if is_on_data and joined == _FLAG else joined

    def _loop(self, node: Node, context: Context, inputs: list[Abstract]) -> Abstract:
        body, *test = node.graphs
        count = len(inputs) - (not test)
        state = tuple(inputs[:count])
        arguments = [PassedValue(Part(use.node)) for use in node.inputs]
        length = Special.UNKNOWN if test else self._primitive("builtins.len", inputs[count:])
        trips = length.number if isinstance(length, Array) and type(length.number) is int else None
        result: Abstract = Special.NEVER
        exits = context.activation.exits[node] = []
        errors, unsure, last_run = self.errors, 0, None
        is_guess = not test and length is Special.UNKNOWN
        most_counted = _COUNTED_PASSES if self._steps < _COUNTED_STEPS else _UNSURE_PASSES
        is_counted = trips is not None and trips <= most_counted
        for done in itertools.count():
            goes_on = None if trips is None else done < trips
            if test:
                truth = self._evaluate(self._begin(node, context, test[0], list(arguments), state))
                goes_on = truth.number if isinstance(truth, Array) else None
                is_guess |= truth is Special.UNKNOWN
            if not goes_on:
                result = widen(result, Record("tuple", state))
                exits += [] if last_run is None else [last_run]
                unsure += 1
            if goes_on is False:
                break
            is_exact = is_counted or not (test or done)  # Code often treats the first pass apart.
            extra = [] if test else [inputs[count], literal(done) if is_exact else _INDEX]
            inner = self._begin(node, context, body, list(arguments), [*state, *extra])
            inner.activation.pass_number, last_run = done + 1, inner.index
            after = self._enter(inner, is_guess=is_guess)
            if self.errors > errors or not isinstance(after, Record):
                return after if after is Special.NEVER else Special.UNKNOWN
            following = after.items
            if any(
                isinstance(new, Closure) and new.captured and new != old for old, new in zip(state, following)
            ):
                # It would see later values of the variables that it captured.
                raise Clash("a closure that outlives its pass is not covered", code="undecided.syntax")
            if (done >= _EXACT_PASSES and not is_counted) or unsure > _UNSURE_PASSES:
                self._note_losses(node, context, body, state, following)
                following = tuple(map(widen, state, following))
            if following == state and not is_exact:
                exits.append(last_run)
                return widen(result, Record("tuple", state))
            state = following
            arguments[:count] = [PassedValue(Part(body.result.node, (i,)), last_run) for i in range(count)]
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


def _within(value: Abstract) -> list[Abstract]:
    return [value, *(inner for part in parts(value) for inner in _within(part))]


def _depth(value: Abstract) -> int:
    return 1 + max(map(_depth, parts(value)), default=0)


def _limited(value: Abstract) -> Abstract:
    """Tuples and closures can double on every pass."""
    if len(_within(value)) > _MAX_PARTS or _depth(value) > _MAX_DEPTH:
        raise Clash("this value has too many parts to follow", code="undecided.limit")
    return value


def _conflict(a: Abstract, b: Abstract, path: Path = ()) -> tuple[Path, str, list[tuple[int, Facet]]] | None:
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
            return path, "shapes", [(i, "rank") for i, side in enumerate((a, b)) if not side.is_python]
        for axis, (m, n) in enumerate(zip(a.shape, b.shape)):
            if type(m) is int and type(n) is int and m != n:
                return path, "shapes", [(0, axis), (1, axis)]
    if a.dtype != b.dtype and "?" not in (a.dtype, b.dtype) and not (a.is_python or b.is_python):
        return path, "dtypes", [(0, "dtype"), (1, "dtype")]
    return None
