"""Reading the whole typed graph, with the origin of every axis."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from anftrace.report.inventory import Inventory, Spot
from anftrace.report.origins import Visit, Visits, formula_text, split_facet
from anftrace.report.reader import Item, Reader
from anftrace.report.whole import Link, Member, Module, Port, Result, WholeGraph
from anftrace.tracing.adapter import Ref

_MOST_LINKS = 400_000


def gather(inventory: Inventory, outputs: Sequence[Item]) -> WholeGraph:
    reader, spots = inventory.reader, _operands_first(inventory.spots)
    clusters = {cluster: index for index, cluster in enumerate((inventory.root, *inventory.clusters))}
    position = {reader.key(spot.item): index for index, spot in enumerate(spots)}
    names = UniqueNames()
    results = [tuple(_results(reader, spot.item, names)) for spot in spots]

    def port(item: Item) -> Port | None:
        item = reader.producer(item)
        index = position.get(reader.key(item))
        return None if index is None else Port(index, min(item.ref.output, len(results[index]) - 1))

    members = tuple(
        Member(
            reader.node(spot.item),
            own,
            tuple(filter(None, (port(operand) for _, operand in spot.sources if operand))),
            clusters[spot.cluster],
            tuple(position[reader.key(last.item)] for last, operand in spot.sources if not operand),
        )
        for spot, own in zip(spots, results)
    )
    modules = (
        Module(c.name, clusters[c.parent] if c.parent else None, c.evaluator is not None) for c in clusters
    )
    visits = [(visit, found) for visit in _visits(reader, spots, results) if (found := port(visit.item))]
    links = tuple(_links(visits))
    return WholeGraph(
        members, tuple(modules), tuple(filter(None, map(port, outputs))), links, (), tuple(reader.notes())
    )


class UniqueNames:
    """The second `add` is `add_2`."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counts = Counter[str]()

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted] + 1}"
        self._taken.add(name)
        return name


def _operands_first(spots: Sequence[Spot]) -> list[Spot]:
    """In the engine's order, with each weight just before its first use, and a callee before its call."""
    entered: set[Spot] = set()
    ordered = []
    pending = [(spot, False) for spot in reversed(spots)]
    while pending:
        spot, is_done = pending.pop()
        if is_done:
            ordered.append(spot)
        elif spot not in entered:
            entered.add(spot)
            pending += [(spot, True), *((source, False) for source, _ in reversed(spot.sources))]
    return ordered


def _results(reader: Reader, item: Item, names: UniqueNames) -> Iterator[Result]:
    values = reader.values(item) or [None]
    # An engine may name a node's results together, as `a, b`.
    given = reader.name(item).split(", ") if len(values) > 1 else [reader.name(item)]
    if len(given) != len(values):
        given = [f"{reader.label(item)}[{index}]" for index in range(len(values))]
    return (Result(names.claim(name), value) for name, value in zip(given, values))


def _visits(reader: Reader, spots: Sequence[Spot], results: Sequence[Sequence[Result]]) -> list[Visit]:
    visits = Visits(reader)
    pending = [
        visits.of(Item(spot.item.adapter, Ref(spot.item.ref.node, spot.item.ref.ctx, output=output)), axis)
        for spot, own in zip(spots, results)
        for output, result in enumerate(own)
        for axis in range(len((result.value and result.value.shape) or ()))
    ]
    found: dict[Visit, None] = {}
    for visit in pending:
        if visit not in found and len(found) < _MOST_LINKS:
            found[visit] = None
            visits.expand(visit)
            pending += visit.sources
    if len(found) >= _MOST_LINKS:
        reader.problems["links"] = f"only the first {_MOST_LINKS:,} axes were followed"
    return list(found)


def _links(visits: Sequence[tuple[Visit, Port]]) -> Iterator[Link]:
    position: dict[Hashable, int] = {visit: index for index, (visit, _) in enumerate(visits)}
    for visit, _ in sorted(visits, key=lambda pair: pair[1].member):
        visit.inherit_size()
    for visit, port in visits:
        effect = visit.effect
        sources = tuple(dict.fromkeys(position[source] for source in visit.sources if source in position))
        formula = formula_text(visit) if effect == "changed" else None
        yield Link(port, *split_facet(visit.facet), visit.size, effect, formula, sources)
