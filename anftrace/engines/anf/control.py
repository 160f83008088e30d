"""Branches and loops, on data and on named sizes."""

from __future__ import annotations

import contextlib
import functools
import itertools
from dataclasses import replace
from typing import TYPE_CHECKING

from anftrace.engines.anf import primitives
from anftrace.engines.anf.context import Context, PassedValue, Portion
from anftrace.engines.anf.ir import (
    Abstract,
    Array,
    Closure,
    Literal,
    Name,
    Node,
    Record,
    SizeTest,
    Special,
    literal,
    parts,
    to_value,
    widen,
)
from anftrace.engines.anf.joins import conflict, joined_on_data, joined_on_sizes
from anftrace.shapes import Clash, Size

if TYPE_CHECKING:
    from anftrace.engines.anf.interpreter import Interpreter

# How long a loop is followed exactly, before its types are widened.
_EXACT_PASSES = 32
_UNSURE_PASSES = 4
# A `for` this short is run with its real indices, until the steps are spent: nested loops multiply.
_COUNTED_PASSES = 256
_COUNTED_STEPS = 20_000
_INDEX = Array("i64", (), is_python=True)


def branch(interpreter: Interpreter, node: Node, context: Context, inputs: list[Abstract]) -> Abstract:
    truth = interpreter.primitive("truth", inputs[:1])
    outcome = interpreter.reach.outcome(truth)
    arguments = [PassedValue(Portion(use.node)) for use in node.inputs[1:]]
    graphs = [node.graphs[0 if outcome else 1]] if isinstance(outcome, bool) else node.graphs
    test = outcome if isinstance(outcome, SizeTest) else None
    # Data can go either way. A plain value that the engine lost track of may well be fixed.
    is_on_data = isinstance(truth, Array) and not truth.is_python
    is_guess = outcome is None and not is_on_data
    results = []
    for graph, side in zip(graphs, (test, test and test.negated())):
        with interpreter.reach.assuming(side, is_branch=True) if side else contextlib.nullcontext():
            inner = interpreter.begin(node, context, graph, arguments, inputs[1:])
            results.append(interpreter.enter(inner, is_guess=is_guess))
    activation = context.activation
    activation.exits[node] = [index for index, result in enumerate(results) if result is not Special.NEVER]
    found = conflict(results[0], results[-1])
    if found and not (test and found[1] == "shapes"):
        path, what, blame = found
        if truth is Special.UNKNOWN:
            return truth
        activation.unjoined[node] = path
        sides = [each.activation.result_at(path) for each in activation.invocations[node]]
        a, b = map(to_value, sides)
        if is_guess or test or all(isinstance(side, Closure | Name | Literal) for side in sides):
            raise Clash(f"can't tell whether this gives {a} or {b}", code="undecided.join")
        code = "dtype.join" if what == "dtypes" else "shape.join"
        raise Clash(f"the branches give different {what}: {a} vs {b}", *blame, code=code)
    for use, *both in zip(graphs[0].result.node.inputs, parts(results[0]), parts(results[-1])):
        if both.count(Special.UNBOUND) == 1:
            clash = Clash(f"`{use.name}` is assigned on only one branch", code="undecided.join")
            interpreter.report(node, context, clash)
    if is_on_data:
        return joined_on_data(*results)
    joined = joined_on_sizes(test, *results) if test else widen(results[0], results[-1])
    if (test or is_guess) and not (isinstance(joined, Array) and joined.test):
        interpreter.reach.note_meeting(results)
    return joined


def loop(interpreter: Interpreter, node: Node, context: Context, inputs: list[Abstract]) -> Abstract:
    with contextlib.ExitStack() as assumed:
        return _passes(interpreter, node, context, inputs, assumed)


def _passes(
    interpreter: Interpreter,
    node: Node,
    context: Context,
    inputs: list[Abstract],
    assumed: contextlib.ExitStack,
) -> Abstract:
    """`assumed` gathers the tests on sizes that each further pass depends on."""
    body, *test = node.graphs
    count = len(inputs) - (not test)
    state = tuple(inputs[:count])
    arguments = [PassedValue(Portion(use.node)) for use in node.inputs]
    length = Special.UNKNOWN if test else interpreter.primitive("builtins.len", inputs[count:])
    trips = Size(length.number if isinstance(length, Array) else None)
    ends: list[Abstract] = [Special.NEVER]  # the states in which the loop may stop
    exits = context.activation.exits[node] = []
    errors, unsure, last_pass = interpreter.errors, 0, None
    is_guess = is_on_sizes = False
    most_counted = _COUNTED_PASSES if interpreter.steps < _COUNTED_STEPS else _UNSURE_PASSES
    is_counted = trips.number is not None and trips.number <= most_counted
    for done in itertools.count():
        if test:
            truth = interpreter.evaluate(interpreter.begin(node, context, test[0], list(arguments), state))
        else:
            truth = length if length is Special.UNKNOWN else _is_below(done, trips)
        if truth is Special.NEVER:
            break
        goes_on = interpreter.reach.outcome(truth)
        is_lost = goes_on is None and isinstance(truth, Array) and truth.is_python
        is_guess |= truth is Special.UNKNOWN or (is_lost and interpreter.reach.has_named_sizes)
        if goes_on is not True:
            ends.append(Record("tuple", state))
            exits += [] if last_pass is None else [last_pass]
            unsure += 1
        if goes_on is False:
            break
        if isinstance(goes_on, SizeTest):
            assumed.enter_context(interpreter.reach.assuming(goes_on))
            is_on_sizes = True
        is_exact = is_counted or not (test or done)  # Code often treats the first pass apart.
        extra = [] if test else [inputs[count], literal(done) if is_exact else _INDEX]
        inner = interpreter.begin(node, context, body, list(arguments), [*state, *extra])
        inner.activation.pass_number, last_pass = done + 1, inner.index
        after = interpreter.enter(inner, is_guess=is_guess)
        if after is Special.NEVER:
            break
        if interpreter.errors > errors or not isinstance(after, Record):
            return Special.UNKNOWN
        following = after.items
        if any(
            isinstance(new, Closure) and new.captured and new != old for old, new in zip(state, following)
        ):
            # It would see later values of the variables that it captured.
            raise Clash("a closure that outlives its pass is not covered", code="undecided.syntax")
        if (done >= _EXACT_PASSES and not is_counted) or unsure > _UNSURE_PASSES:
            interpreter.note_losses(node, context, body, state, following)
            following = tuple(map(widen, state, following))
        if following == state and not is_exact:
            exits.append(last_pass)
            ends.append(Record("tuple", state))
            if trips.value is not None:  # A growing index is out of range on the last pass, if ever.
                extra[1] = replace(_INDEX, number=(trips - 1).value)
                inner = interpreter.begin(node, context, body, list(arguments), [*state, *extra])
                inner.activation.pass_number = trips.number
                interpreter.enter(inner, is_guess=is_guess)
            break
        state = following
        arguments[:count] = [PassedValue(Portion(body.result.node, (i,)), last_pass) for i in range(count)]
    if is_on_sizes:
        interpreter.reach.note_meeting(ends)
    return functools.reduce(widen, ends)


def _is_below(done: int, trips: Size) -> Abstract:
    return primitives.abstract(primitives.logic.flag(primitives.logic.comparison("<", Size(done), trips)))
