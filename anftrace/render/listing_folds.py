"""What a listing does without: copies of weights, and the insides of layers that repeat.

Each name that a line reads keeps a line of its own, and what a diagnostic names always stays.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from anftrace.info.value import Value
from anftrace.report.outline import MAX_BOXES
from anftrace.report.records import STORED_OPS, Node, Statement

Line = Statement | str  # A string is a comment.

_FEWEST_NODES = 3  # in a layer that is worth folding
_MOST_LEVELS = 4  # of layers inside layers
_LAYER_NUMBER = re.compile(r"\d+(?=\.|$)")


class _Layer(NamedTuple):
    scope: str | None  # None for the nodes between layers
    statements: list[Statement]


def fold(statements: Sequence[Statement], cited: Container[str]) -> list[Line]:
    """`cited` holds the nodes and values that the report's diagnostics speak of."""
    if len(set(map(_result, statements))) < len(statements):  # Older reports repeat names.
        return list(statements)
    stored = {_result(statement): statement for statement in statements if _is_stored(statement)}
    working, copies = _without_copies([s for s in statements if not _is_stored(s)], stored, cited)
    lines: list[Line] = [f"copies of weights ({copies:,}) left out"] if copies else []
    lines += _Folder(working, stored, cited).lines(working, 0) if len(working) > MAX_BOXES else working
    if not any(isinstance(line, str) for line in lines):  # Nothing was left out.
        return list(statements)
    read = {operand for statement in statements for operand in statement.operands}
    unread = [statement for name, statement in stored.items() if name not in read]
    return [*unread, *_after_their_weights(lines, stored)]


def _is_stored(statement: Statement) -> bool:
    return statement.node.op in STORED_OPS and not statement.operands and statement.depth is None


def _is_cited(statement: Statement, cited: Container[str]) -> bool:
    return statement.depth is not None or statement.node.name in cited or _result(statement) in cited


def _result(statement: Statement) -> str:
    return statement.result or statement.node.name


def _results(statement: Statement) -> dict[str, Value | None]:
    """Each name by which its results are read: `a, b` as `a` and `b`, a tuple `split` also as `split[0]`."""
    name, value = _result(statement), statement.node.value
    items = value.items if value and value.kind == "tuple" else ()
    parts = name.split(", ")
    names = parts if len(parts) > 1 else [f"{name}[{index}]" for index in range(len(items))]
    return {name: value} | {part: items[i] if i < len(items) else None for i, part in enumerate(names)}


def _without_copies(
    statements: Sequence[Statement], stored: Mapping[str, Statement], cited: Container[str]
) -> tuple[list[Statement], int]:
    """Those who read a weight's `Identity` read the weight."""
    read = {operand for statement in statements for operand in statement.operands}
    needed = {operand for s in statements if s.depth is not None for operand in s.operands}
    originals: dict[str, str] = {}
    kept = []
    for statement in statements:
        operands = tuple(originals.get(operand, operand) for operand in statement.operands)
        is_copy = statement.node.op == "Identity" and len(operands) == 1 and operands[0] in stored
        # A profile gives it attributes, if it took any time.
        is_idle = not (_is_cited(statement, cited) or statement.node.attributes)
        if is_copy and is_idle and (name := _result(statement)) in read and name not in needed:
            originals[name] = operands[0]
        else:
            kept.append(replace(statement, operands=operands))
    return kept, len(originals)


def _after_their_weights(lines: Sequence[Line], stored: Mapping[str, Statement]) -> Iterator[Line]:
    waiting = dict(stored)
    for line in lines:
        if isinstance(line, Statement):
            yield from (waiting.pop(operand) for operand in line.operands if operand in waiting)
        yield line


class _Folder:
    def __init__(
        self, statements: Sequence[Statement], stored: Mapping[str, Statement], cited: Container[str]
    ) -> None:
        self._stored, self._cited = stored, cited
        self._reads = Counter(operand for statement in statements for operand in statement.operands)

    def lines(self, statements: list[Statement], level: int) -> Iterator[Line]:
        """The first of a row of like layers in full, and each of the others as one call."""
        for form, alike in groupby(_layers(statements, level), self._form):
            first, *others = alike
            if form is None or not others:
                for layer in (first, *others):
                    yield from self._opened(layer, level)
                continue
            row = f"{_title(first)} to {_title(others[-1])}  x {len(others) + 1:,}"
            yield f"{row}: layers with the same operators, types and wiring"
            yield from self._opened(first, level)
            yield f"each line stands for {len(first.statements):,} nodes, like those of {_title(first)}:"
            yield from map(self._call, others)

    def _opened(self, layer: _Layer, level: int) -> Iterator[Line]:
        has_more_inside = layer.scope and level + 1 < _MOST_LEVELS
        yield from self.lines(layer.statements, level + 1) if has_more_inside else layer.statements

    def _form(self, layer: _Layer) -> Hashable:
        """What the layers of a row share: operators, types and wiring. None for one that must be listed."""
        scope, statements = layer
        if scope is None or len(statements) < _FEWEST_NODES:
            return None
        weights = [self._stored[name] for s in statements for name in s.operands if name in self._stored]
        if any(s.callees or _is_cited(s, self._cited) for s in (*statements, *weights)):
            return None
        places: dict[str, Hashable] = {}
        form = []
        for position, statement in enumerate(statements):
            node = statement.node
            reads = tuple(
                self._stored[name].node.value
                if name in self._stored
                else places.setdefault(name, len(places))
                for name in statement.operands
            )
            places.update((name, (position, index)) for index, name in enumerate(_results(statement)))
            inside = (node.scope or "").removeprefix(scope)
            form.append((node.op, node.value, inside, tuple(node.attributes.items()), reads))
        return _LAYER_NUMBER.sub("", scope), tuple(form)

    def _call(self, layer: _Layer) -> Statement:
        """A layer as one node, from what it reads of the others to what they read of it."""
        made = {name: value for s in layer.statements for name, value in _results(s).items()}
        reads = Counter(operand for statement in layer.statements for operand in statement.operands)
        results = {name: value for name, value in made.items() if self._reads[name] > reads[name]}
        last = layer.statements[-1]
        results = results or {_result(last): last.node.value}
        value, *more = results.values()
        if more:
            value = Value.tuple_of(*(item or Value.opaque("?") for item in results.values()))
        node = Node(_title(layer), _title(layer), value=value)
        operands = tuple(name for name in reads if name not in made and name not in self._stored)
        return Statement(node, operands, result=", ".join(results))


def _title(layer: _Layer) -> str:
    """A bare number, as in a `Sequential`, would not read as a name."""
    return f"layer_{layer.scope}" if str(layer.scope).isdigit() else str(layer.scope)


def _layers(statements: Sequence[Statement], level: int) -> list[_Layer]:
    """Runs of nodes under one numbered module. One without a module stays with those on both its sides."""
    runs = [_Layer(scope, list(run)) for scope, run in groupby(statements, lambda s: _layer_of(s, level))]
    joined: list[_Layer] = []
    for run in runs:
        is_parted = len(joined) > 1 and run.scope and run.scope == joined[-2].scope
        if is_parted and not any(statement.node.scope for statement in joined[-1].statements):
            between = joined.pop()
            joined[-1].statements.extend(between.statements + run.statements)
        else:
            joined.append(run)
    return joined


def _layer_of(statement: Statement, level: int) -> str | None:
    """Of `stages.1.blocks.2.conv`, it is `stages.1` at level 0 and `stages.1.blocks.2` at level 1."""
    scope = statement.node.scope or ""
    numbers = list(_LAYER_NUMBER.finditer(scope))
    return scope[: numbers[level].end()] if level < len(numbers) else None
