"""A report of a graph with no failure, to draw or to list."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import replace
from typing import Any

from anftrace.info.text import plural
from anftrace.report.around import Selection, part_around
from anftrace.report.bodies import read_bodies
from anftrace.report.cut import Level
from anftrace.report.gathering import gather
from anftrace.report.inventory import Cluster, Inventory, Spot
from anftrace.report.outline import MAX_BOXES, Box, ancestry, bridges, collapse, nearest
from anftrace.report.reader import Item, Reader
from anftrace.report.records import Edge, Graph, Group, Node, Scalar, Vertex
from anftrace.report.report import Report
from anftrace.tracing.adapter import Ref
from anftrace.tracing.stack import Tracer

_LONGEST_BODY = 5_000
_AFTER_A_CUT = 50


def snapshot(
    tracer: Tracer,
    outputs: Any,
    ctx: Any = None,
    *,
    around: str | None = None,
    evaluator: Any = None,
    whole: bool = False,
) -> Report:
    """The graph behind `outputs`: nodes or `Ref`s, or one of them. A plain tuple counts as several.

    `evaluator` is the top graph, which gives the title, the nodes that no output needs, and the listing.
    `around` names a node, a value, a module path or a function to show; a wrong name is an `InputError`.
    A graph too large to read loses its weights, then is collapsed by scope or cut, as its caption says.
    With `whole`, the report also holds every node, with the origin of each axis.
    """
    reader, anchor = Reader(), Item(tracer.adapter, Ref(None, ctx))
    is_many = type(outputs) is tuple or isinstance(outputs, list | Set | ValuesView | Iterator)
    top = None if evaluator is None else anchor.beside(evaluator)
    results = [anchor.beside(output) for output in (outputs if is_many else [outputs])]
    inventory = Inventory(reader, results, top)
    part = Selection(inventory.spots, []) if around is None else part_around(inventory, around)
    listing = read_bodies(reader, [(None, Level(top, []))], longest=_LONGEST_BODY) if top else ()
    picture = _Picture(inventory, part, around).graph()
    return Report(graph=picture, listing=listing, whole=gather(inventory, results) if whole else None)


class _Picture:
    """The boxes that are shown, and the words that say what was done to get there."""

    def __init__(self, inventory: Inventory, part: Selection, around: str | None) -> None:
        self.inventory, self.reader, self.focus = inventory, inventory.reader, set(part.focus)
        size = plural(len(inventory.spots), "node")
        self.said = [size if around is None else f"around `{around}`: {len(part.spots):,} of {size}"]
        spots = part.spots
        stored = sum(spot.is_stored for spot in spots)
        if len(spots) > MAX_BOXES and 0 < stored < len(spots):
            spots = [spot for spot in spots if not spot.is_stored]
            self.said.append(f"weights and constants ({stored:,}) left out")
        self.members: dict[Box, list[Spot]] = {spot: [spot] for spot in spots}
        if len(spots) > MAX_BOXES:
            self.members = collapse(inventory, spots, part.depth)
        self.box_of = {spot: box for box, inside in self.members.items() for spot in inside}
        self.bridges: dict[tuple[Box, Box], int] = {}
        if len(self.members) < len(spots):
            self.said.append("collapsed by scope")
        if len(self.members) > MAX_BOXES:
            self.cut()
        if len(self.said) > 1 and around is None:
            self.said.append("--around shows a part")

    def cut(self) -> None:
        sources = {
            box: [self.box_of[s] for spot in inside for s, _ in spot.sources if s in self.box_of]
            for box, inside in self.members.items()
        }
        shares = {box: _share(self.attributes(inside)) for box, inside in self.members.items()}
        if any(shares.values()):
            kept = sorted(shares, key=lambda box: -(shares[box] or 0))[:_AFTER_A_CUT]
            self.said.append(f"cut to the {len(kept)} with the largest share")
        else:
            ends = [self.box_of[spot] for spot in self.inventory.outputs if spot in self.box_of]
            # Half the room is for what lies behind the outputs, however many of those there are.
            near = nearest(ends[: _AFTER_A_CUT // 2] or [*sources][-1:], sources, _AFTER_A_CUT)
            kept = list(dict.fromkeys([*near, *reversed(sources)]))[:_AFTER_A_CUT]
            self.said.append(f"cut to the {len(kept)} nearest the outputs")
        self.bridges = bridges(kept, sources)
        chosen = set(kept)
        self.members = {box: inside for box, inside in self.members.items() if box in chosen}
        self.box_of = {spot: box for spot, box in self.box_of.items() if box in chosen}

    def attributes(self, spots: Sequence[Spot]) -> list[dict[str, Scalar]]:
        return [self.reader.attributes(spot.item) for spot in spots]

    def graph(self) -> Graph:
        index = {box: position for position, box in enumerate(self.members)}
        groups, group_of = self.groups()
        vertices = []
        edges: dict[tuple[int, int], Edge] = {}
        bridged = {target for _, target in self.bridges}
        for box, inside in self.members.items():
            is_cut = False
            for source, operand in (pair for spot in inside for pair in spot.sources):
                if source not in self.box_of:
                    is_cut |= not source.is_stored and box not in bridged
                elif (ends := (index[self.box_of[source]], index[box])) not in edges and ends[0] != ends[1]:
                    value = self.reader.value(operand) if operand else None
                    edges[ends] = Edge(*ends, value, "data" if operand else "call")
            group = group_of[_home(box)]
            if isinstance(box, Spot):
                node = self.reader.node(box.item)
                vertices.append(Vertex(node, group, "focus" if box in self.focus else "context", cut=is_cut))
            else:
                vertices.append(Vertex(self.merged(box), group, merged=len(inside), cut=is_cut))
        for (start, end), between in self.bridges.items():
            edges.setdefault((index[start], index[end]), Edge(index[start], index[end], skipped=between))
        caption = "; ".join([*self.said, *self.reader.notes()])
        omitted = len(self.inventory.spots) - len(self.box_of)
        return Graph(tuple(vertices), tuple(edges.values()), tuple(groups), omitted, caption)

    def groups(self) -> tuple[list[Group], dict[Cluster | None, int | None]]:
        """A cluster is drawn if it holds several things, or is a function with a node of its own."""
        homes = Counter(map(_home, self.members))
        clusters = ancestry(homes)
        children = homes + Counter(cluster.parent for cluster in clusters)
        groups: list[Group] = []
        group_of: dict[Cluster | None, int | None] = {None: None}
        for cluster in clusters:
            group_of[cluster] = parent = group_of[cluster.parent]
            is_function = cluster.evaluator and (homes[cluster] or not cluster.parent)
            if is_function or (cluster.parent and children[cluster] > 1):
                group_of[cluster] = len(groups)
                groups.append(Group(self.title(cluster), parent))
        return groups, group_of

    def title(self, cluster: Cluster) -> str:
        if cluster.evaluator is None:
            return cluster.name
        call = self.reader.call(cluster.evaluator)
        return str(call) + "".join(f"  [{key}: {fact}]" for key, fact in call.attributes.items())

    def merged(self, cluster: Cluster) -> Node:
        each = self.attributes(self.members[cluster])
        common: dict[str, Scalar] = {
            key: fact
            for key, fact in each[0].items()
            if isinstance(fact, str) and all(other.get(key) == fact for other in each)
        }
        if (share := _share(each)) is not None:
            common["share"] = share
        if cluster.evaluator:
            return replace(self.reader.node(cluster.evaluator), attributes=common)
        return Node(cluster.name, scope=cluster.name, attributes=common)


def _home(box: Box) -> Cluster | None:
    return box.cluster if isinstance(box, Spot) else box.parent


def _share(each: Sequence[Mapping[str, Scalar]]) -> float | None:
    shares = [share for facts in each if isinstance(share := facts.get("share"), int | float)]
    return sum(shares) if shares else None
