"""Reading the whole typed graph, with the origin of every axis."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from anftrace.info.location import Location, callers, source_of
from anftrace.report.inventory import Inventory, Spot
from anftrace.report.origins import Visit, Visits, formula_text, split_facet
from anftrace.report.outline import sources_first
from anftrace.report.reader import Item, Reader
from anftrace.report.whole import Link, Member, Module, Port, Result, WholeGraph
from anftrace.tracing.adapter import Ref

_MOST_LINKS = 400_000


def gather(inventory: Inventory, outputs: Sequence[Item]) -> WholeGraph:
    reader = inventory.reader
    # This puts each weight just before its first use, and a callee before its call.
    spots = sources_first({spot: [source for source, _ in spot.sources] for spot in inventory.spots})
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
    ends = tuple(filter(None, map(port, outputs)))
    return WholeGraph(members, tuple(modules), ends, links, _excerpts(members), tuple(reader.notes()))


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


def _excerpts(members: Sequence[Member]) -> tuple[Location, ...]:
    """The user's functions, by file and line. None lies inside another."""
    places = {
        (place.file, place.line, place.end_line, place.function): place
        for member in members
        if member.node.location
        for place in (member.node.location, *callers(member.node.location))
        if place.file and place.line and place.text and not place.in_library
    }
    files = {file: rank for rank, file in enumerate(dict.fromkeys(place.file for place in places.values()))}
    found = sorted(
        map(_excerpt, places.values()), key=lambda e: (files[e.file], e.line or 0, -(e.end_line or 0))
    )
    kept: list[Location] = []
    for excerpt in found:
        if not kept or kept[-1].file != excerpt.file or (excerpt.end_line or 0) > (kept[-1].end_line or 0):
            kept.append(excerpt)
    return tuple(kept)


def _excerpt(place: Location) -> Location:
    """The function around a place; or only the place's own lines, if its file can't be trusted to hold it."""
    first, text = place.line or 1, place.text or ""
    last = first + text.count("\n")
    source = None if place.caveat else source_of(place)
    if source and (extent := source.function_around(place.function, first, last)):
        first, last = extent
        text = "\n".join(source.lines[first - 1 : last])
    return Location(
        place.file,
        first,
        end_line=last,
        text=text,
        function=place.function,
        caveat=place.caveat,
        recorded=place.recorded,
    )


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
