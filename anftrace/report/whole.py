"""The whole typed graph, as a report holds it. Records refer to each other by index."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from anftrace.info.location import Location
from anftrace.info.value import Value
from anftrace.report.records import Effect, FacetKind, Node


@dataclass(frozen=True, slots=True)
class Result:
    name: str  # unlike that of any other result
    value: Value | None = None


@dataclass(frozen=True, slots=True)
class Port:
    """One result of one member."""

    member: int
    result: int = 0


@dataclass(frozen=True, slots=True)
class Module:
    """A module path, or one evaluation of a function. A parent comes before its children."""

    name: str
    parent: int | None = None
    is_function: bool = False


@dataclass(frozen=True, slots=True)
class Member:
    """A node, input, weight or constant. `returns` are the last members of the functions that it calls."""

    node: Node
    results: tuple[Result, ...] = ()
    operands: tuple[Port, ...] = ()
    module: int = 0
    returns: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Link:
    """Where one facet of a result comes from. Its `effect` is None if the member only passes it on."""

    port: Port
    facet: FacetKind = "axis"
    index: int | None = None  # of the axis or element
    size: int | str | None = None
    effect: Effect | None = None
    formula: str | None = None
    sources: tuple[int, ...] = ()  # other links, the main one first


@dataclass(frozen=True, slots=True)
class WholeGraph:
    """Each member comes after its operands, but for loops. Module 0 is the top graph."""

    members: tuple[Member, ...] = ()
    modules: tuple[Module, ...] = ()
    outputs: tuple[Port, ...] = ()
    links: tuple[Link, ...] = ()  # for every axis of every result, and for what those come from
    excerpts: tuple[Location, ...] = ()  # the user's functions that the members stand in
    notes: tuple[str, ...] = ()  # what is missing

    def indices(self) -> Iterator[tuple[int | None, int, int]]:
        """Each index in it, with the range that it must lie in."""
        members = self.members
        yield from ((module.parent, 0, index) for index, module in enumerate(self.modules))
        yield from ((member.module, 0, len(self.modules)) for member in members)
        yield from ((last, 0, len(members)) for member in members for last in member.returns)
        yield from ((source, 0, len(self.links)) for link in self.links for source in link.sources)
        operands = (port for member in members for port in member.operands)
        for port in (*self.outputs, *operands, *(link.port for link in self.links)):
            yield port.member, 0, len(members)
            yield port.result, 0, len(members[port.member].results) if 0 <= port.member < len(members) else 0
