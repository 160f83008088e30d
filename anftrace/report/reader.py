"""Asking an engine's adapter, which may raise or answer nonsense at any point."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar, cast

from anftrace.info.location import Location, pin, users_line
from anftrace.info.text import describe, message_of, shorten
from anftrace.info.value import Value
from anftrace.report.records import Argument, Call, Node, Scalar
from anftrace.tracing.adapter import Adapter, Facet, Origin, Ref
from anftrace.tracing.stack import Frame

_T = TypeVar("_T")
_DEFAULTS = Adapter()
_MAX_REFS = 5_000_000
_MAX_PARAMETER_HOPS = 1_000_000


class Item(NamedTuple):
    """One output of an engine's node or evaluator, with the adapter that can read it."""

    adapter: Adapter
    ref: Ref

    @classmethod
    def of(cls, frame: Frame) -> Item:
        return cls(frame.tracer.adapter, Ref(frame.obj, frame.ctx))

    def beside(self, other: object) -> Item:
        """The item that an adapter means by `other`, when it is asked about this one."""
        return Item(self.adapter, other if isinstance(other, Ref) else Ref(other, self.ref.ctx))


class Reader:
    """Turns items into records, for one capture. What goes wrong is kept in `problems`."""

    def __init__(self) -> None:
        self.problems: dict[str, str] = {}
        # The objects are kept with their keys, since an id is unique only while its object lives.
        self._keyed: dict[Hashable, Item] = {}
        self._pinned: dict[Hashable, tuple[Location, Location]] = {}

    def _ask(self, item: Item, method: str, convert: Callable[[Any], _T], fallback: _T, *args: Any) -> _T:
        try:
            ask = getattr(item.adapter, method, None) or getattr(_DEFAULTS, method)
            answer = ask(*(args or (item.ref.node, item.ref.ctx)))
            return fallback if answer is None else convert(answer)
        except Exception as error:
            cause = shorten(f"{type(error).__name__}: {message_of(error)}", 120)
            self.problems.setdefault(method, f"the adapter's `{method}` failed ({cause})")
            return fallback

    def key(self, item: Item) -> Hashable:
        identity: Hashable = id(item.ref.node), id(item.ref.ctx)
        key = id(item.adapter), self._ask(item, "key", _hashable, identity)
        self._keyed.setdefault(key, item)
        return key

    def label(self, item: Item) -> str:
        return self._ask(item, "label", _text, f"<{type(item.ref.node).__name__}>")

    def name(self, item: Item) -> str:
        """What an item is called where it is used."""
        return shorten(item.ref.name, 200) if isinstance(item.ref.name, str) else self.label(item)

    def op(self, item: Item) -> str | None:
        return self._ask(item, "op", _text, None)

    def scope(self, item: Item) -> str | None:
        return self._ask(item, "scope", _text, None) or None

    def value(self, item: Item) -> Value | None:
        def one_output(answer: Any) -> Value | None:
            if isinstance(answer, list | tuple):
                answer = answer[item.ref.output] if item.ref.output < len(answer) else None
            return answer if answer is None or isinstance(answer, Value) else Value.opaque(describe(answer))

        return self._ask(item, "value", one_output, None)

    def results(self, item: Item) -> Value | None:
        """The value of a whole node: a tuple, if it has several outputs."""
        count = self._ask(item, "value", lambda v: len(v) if isinstance(v, list | tuple) else 1, 1)
        if count < 2:
            return self.value(item)
        values = [self.value(item.beside(replace(item.ref, output=output))) for output in range(count)]
        return Value.tuple_of(*(value or Value.opaque("?") for value in values))

    def location(self, item: Item) -> Location | None:
        return self._ask(item, "location", self._pin, None)

    def use(self, item: Item) -> Location | None:
        return self._pin(item.ref.use) if isinstance(item.ref.use, Location) else None

    def _pin(self, location: Location) -> Location | None:
        """Pinned, at the innermost line of the user's own code if there is one."""
        # Deep recursion asks for the same span thousands of times, often in a new object.
        span = location.file, location.line, location.col, location.end_line, location.end_col
        rest = location.text, location.function, location.via, id(location.caller), id(location.origins)
        if (span, rest) not in self._pinned:
            self._pinned[span, rest] = location, users_line(pin(location))
        own = self._pinned[span, rest][1]
        return own if own.file else None

    def refs(self, item: Item, method: str) -> list[Item]:
        """The operands, callees, parameters or nodes of an item."""

        def collect(answer: Iterable[object]) -> list[Item]:
            return [item.beside(ref) for ref in itertools.islice(answer, _MAX_REFS)]

        return self._ask(item, method, collect, [])

    def producer(self, item: Item) -> Item:
        """The node behind an operand, looking through parameters into their callers."""
        for _ in range(_MAX_PARAMETER_HOPS):
            if self.op(item) != "parameter" or len(arguments := self.refs(item, "operands")) != 1:
                break
            item = arguments[0]
        return item

    def origin(self, item: Item, facet: Facet) -> tuple[Origin, list[tuple[Item, Facet]]] | None:
        """The adapter's answer, and its sources as items."""

        def resolve(origin: Origin) -> tuple[Origin, list[tuple[Item, Facet]]]:
            by_index = any(not isinstance(source, Ref) for source, _ in origin.sources)
            operands = self.refs(item, "operands") if by_index else []
            return origin, [
                (item.beside(source) if isinstance(source, Ref) else operands[source], checked_facet(part))
                for source, part in origin.sources
            ]

        return self._ask(item, "origin", resolve, None, item.ref, facet)

    def attributes(self, item: Item) -> dict[str, Scalar]:
        return self._ask(item, "attributes", lambda facts: {str(k): _scalar(v) for k, v in facts.items()}, {})

    def node(self, item: Item) -> Node:
        name, op, scope = self.label(item), self.op(item), self.scope(item)
        return Node(name, op, scope, self.value(item), self.location(item), self.attributes(item))

    def call(self, evaluator: Item, standing_at: Item | None = None) -> Call:
        arguments = tuple(Argument(self.name(p), self.value(p)) for p in self.refs(evaluator, "parameters"))
        name = self.label(evaluator)
        location = (standing_at and self.location(standing_at)) or self.location(evaluator)
        return Call(name, arguments, location, self.attributes(evaluator))


def checked_facet(facet: Any) -> Facet:
    match facet:
        case "dtype" | "rank" | "count":
            return cast(Facet, facet)
        case ("element", index):
            return "element", int(index)
    return int(facet)


def _hashable(key: Hashable) -> Hashable:
    hash(key)
    return key


def _text(answer: object) -> str:
    return shorten(str(answer), 500)


def _scalar(fact: object) -> Scalar:
    if fact is None or type(fact) in (bool, int) or (type(fact) is float and math.isfinite(fact)):
        return cast(Scalar, fact)
    return _text(fact)
