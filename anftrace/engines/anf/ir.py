"""Function graphs in A-normal form, and the abstract values that flow through them.

Graphs are closed: what a closure, branch or loop body reads from outside comes in as a parameter.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from anftrace import Location, Value
from anftrace.shapes import Clash, Dim


@dataclass(eq=False)
class Node:
    """A "parameter", a "constant", or the application of `op` to inputs."""

    op: str
    name: str
    location: Location | None
    inputs: list[Use] = field(default_factory=list)
    detail: Any = None  # a constant's value, a call's keywords, or the words of a complaint
    graphs: list[Graph] = field(default_factory=list)


class Use(NamedTuple):
    node: Node
    location: Location | None = None
    name: str | None = None


@dataclass(eq=False)
class Graph:
    name: str
    location: Location | None
    parameters: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    result: Use = field(init=False)
    captured: int = 0  # how many of the last parameters a closure brings with it
    by_position: int = 0  # how many of the first can't be named
    by_keyword: int = 0  # how many of its own last ones must be
    is_opaque: bool = False  # a call's arguments say nothing of its parameters
    defaults: dict[str, Node] = field(default_factory=dict)

    def bind(self, arguments: list[Use], keywords: tuple[str, ...]) -> list[Use]:
        """A call's arguments in the order of the parameters. The last ones are named by `keywords`."""
        names = [parameter.name for parameter in self.parameters[: len(self.parameters) - self.captured]]
        if self.is_opaque:
            return [Use(Node("constant", "?", None, detail=Special.UNKNOWN))] * len(names)
        positional = len(arguments) - len(keywords)
        bound = dict(zip(names, arguments[:positional]))
        problems = []
        if positional > (most := len(names) - self.by_keyword):
            noun = "argument" if most == 1 else "arguments"
            problems.append(f"takes {most} positional {noun}, but is given {positional}")
        for keyword, argument in zip(keywords, arguments[positional:]):
            if keyword in bound:
                problems.append(f"is given `{keyword}` twice")
            elif keyword not in names[self.by_position :]:
                problems.append(f"takes no keyword `{keyword}`")
            bound[keyword] = argument
        problems += [f"is not given `{name}`" for name in names if name not in bound | self.defaults]
        if problems:
            raise Clash(f"`{self.name}({', '.join(names)})` {problems[0]}", code="call.arguments")
        return [bound.get(name) or Use(self.defaults[name]) for name in names]


class SizeTest(NamedTuple):
    """A truth that depends on named sizes, as two claims: where it is true, and where it is false."""

    yes: Any
    no: Any

    def negated(self) -> SizeTest:
        return SizeTest(self.no, self.yes)


@dataclass(frozen=True)
class Array:
    """An array, or if `is_python` a plain number, which takes on the dtype of an array beside it."""

    dtype: str
    shape: tuple[Dim, ...] | None
    is_python: bool = False
    number: Any = None
    test: SizeTest | None = None


@dataclass(frozen=True)
class Closure:
    graph: Graph
    captured: tuple[Abstract, ...] = ()


@dataclass(frozen=True)
class Name:
    """Something of NumPy's or Python's, such as `numpy.tanh`."""

    path: str


@dataclass(frozen=True)
class Literal:
    value: Any  # None, a string or Ellipsis


@dataclass(frozen=True)
class Record:
    """A "tuple", "list", "slice" or "range" of abstract values."""

    kind: str
    items: tuple[Abstract, ...]


class Special(enum.Enum):
    UNKNOWN = "?"  # already reported, as a fault or as undecided
    NEVER = "never"  # the result of a call that doesn't return
    UNBOUND = "unassigned"


Abstract = Array | Closure | Name | Literal | Record | Special
Route = tuple[int, ...]  # to a part of a record, or to what a closure captured


def literal(value: object) -> Abstract:
    if isinstance(value, bool | int | float):
        return Array({bool: "bool", int: "i64", float: "f64"}[type(value)], (), True, value)
    if isinstance(value, tuple):
        return Record("tuple", tuple(map(literal, value)))
    return Literal(value)


def imported(path: str) -> Abstract:
    package, _, name = path.partition(".")
    if package in ("numpy", "math") and name in ("pi", "e", "inf", "nan"):
        return Array(
            "f64", (), True, None if name == "nan" else getattr(math, name)
        )  # NaN would equal nothing.
    return Literal(None) if path == "numpy.newaxis" else Name(path)


def parts(value: Abstract) -> tuple[Abstract, ...]:
    return value.items if isinstance(value, Record) else value.captured if isinstance(value, Closure) else ()


def leaves(value: Abstract, path: Route = ()) -> Iterator[tuple[Route, Abstract]]:
    if isinstance(value, Record):
        for index, item in enumerate(value.items):
            yield from leaves(item, (*path, index))
    else:
        yield path, value


def widen(a: Abstract, b: Abstract) -> Abstract:
    """What is true of both."""
    if a == b or b in (Special.NEVER, Special.UNBOUND):
        return b if a is Special.NEVER else a
    if a in (Special.NEVER, Special.UNBOUND):
        return b
    if isinstance(a, Array) and isinstance(b, Array):
        shape = None
        if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
            shape = tuple(m if m == n else None for m, n in zip(a.shape, b.shape))
        return Array(a.dtype if a.dtype == b.dtype else "?", shape, a.is_python and b.is_python)
    if isinstance(a, Record) and isinstance(b, Record) and (a.kind, len(a.items)) == (b.kind, len(b.items)):
        return Record(a.kind, tuple(map(widen, a.items, b.items)))
    if isinstance(a, Closure) and isinstance(b, Closure) and a.graph is b.graph:
        return Closure(a.graph, tuple(map(widen, a.captured, b.captured)))
    return Special.UNKNOWN


def to_value(value: Abstract) -> Value:
    match value:
        case Array(dtype, shape, is_python, number):
            kind = {"i64": "int", "f64": "float"}.get(dtype, dtype)
            return (
                Value.opaque(kind if number is None else f"{kind} {number}")
                if is_python
                else Value(dtype, shape)
            )
        case Record("tuple" | "list", items):
            return Value.tuple_of(*map(to_value, items))
        case Record(kind):
            return Value.opaque(kind)
        case Closure(graph):
            return Value.opaque(f"function {graph.name}")
        case Name(path):
            return Value.opaque(path)
        case Literal(constant):
            return Value.opaque(repr(constant))
    return Value.opaque(value.value)
