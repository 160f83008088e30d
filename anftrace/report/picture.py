"""The picture of a whole graph, made small enough to read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from anftrace.info.text import plural, shorten
from anftrace.report.around import Selection
from anftrace.report.inventory import Cluster, Inventory, Spot
from anftrace.report.layers import likeness, repeated_layers
from anftrace.report.outline import (
    MAX_BOXES,
    Box,
    Bundle,
    ancestry,
    bridges,
    collapse,
    plumbing,
    sources_first,
)
from anftrace.report.reader import Item
from anftrace.report.records import Edge, Graph, Group, Node, Scalar, Vertex
from anftrace.report.stretches import stretches

_AFTER_A_CUT = 50
_MOST_INPUTS_APART = 8
_OPS_NAMED = 4
_FEW_STEPS = 5


class Picture:
    """The boxes that are shown, and the words that say what was done to get there."""

    def __init__(self, inventory: Inventory, part: Selection, around: str | None) -> None:
        self.inventory, self.reader, self.focus = inventory, inventory.reader, set(part.focus)
        size = plural(len(inventory.spots), "node")
        self.said = [size if around is None else f"around `{around}`: {len(part.spots):,} of {size}"]
        self.left_out: dict[Spot, Spot] = {}  # each with the weight that it is, or hands on
        spots = self.without_weights(part.spots)
        self.members: dict[Box, list[Spot]] = {spot: [spot] for spot in spots}
        if len(spots) > MAX_BOXES:
            self.members = collapse(inventory, spots, part.depth)
        self.box_of = {spot: box for box, inside in self.members.items() for spot in inside}
        self.bridges: dict[tuple[Box, Box], int] = {}
        self.rows: dict[Cluster, list[Cluster]] = {}  # of identical layers, by the first, which is drawn
        self.folded: set[Spot] = set()  # the nodes of the other layers
        if len(self.members) < len(spots):
            self.said.append("collapsed by scope")
        # In a profile no two layers are the same, and what took the time matters most.
        is_profile = bool(_share(self.attributes(spots)))
        if len(spots) > MAX_BOXES and not is_profile:
            self.fold(spots, part.depth)
        if len(self.members) > MAX_BOXES and is_profile:
            self.cut()
        elif len(self.members) > MAX_BOXES:
            self.bundle()
        if len(self.said) > 1 and around is None:
            self.said.append("--around shows a part")

    def without_weights(self, spots: list[Spot]) -> list[Spot]:
        """A large graph loses them and their plumbing; a small one, only their `Identity` nodes."""
        needed = self.focus.union(self.inventory.outputs)
        passing = plumbing(spots)
        idle = {spot for spot in passing if spot not in needed and not _share(self.attributes([spot]))}
        stored = idle.union(spot for spot in spots if spot.is_stored)
        copies = {spot for spot in idle if spot.op == "Identity" and spot.sources[0][0].is_stored}
        if len(spots) - len(copies) > MAX_BOXES and 0 < len(stored) < len(spots):
            self.left_out = {spot: passing.get(spot, spot) for spot in stored}
            self.said.append(f"weights and constants ({len(stored):,}) left out")
        elif copies:
            self.left_out = {spot: passing[spot] for spot in copies}
            self.said.append(f"copies of weights ({len(copies):,}) left out")
        return [spot for spot in spots if spot not in self.left_out]

    def fold(self, spots: Sequence[Spot], open_depth: int) -> None:
        """Let the first of several identical layers stand for them all."""
        ordered = sources_first({spot: [source for source, _ in spot.sources] for spot in spots})
        drawn = set(ancestry(self.cluster_of(box) for box in self.members))
        # Inner rows go first, so that an outer one finds its first layer as it will be drawn.
        for first, *others in reversed(list(repeated_layers(self.reader, ordered, drawn))):
            self.rows[first.cluster] = [layer.cluster for layer in (first, *others)]
            for layer in others:
                self.folded.update(layer.spots)
                for spot, twin in zip(layer.spots, first.spots):
                    self.box_of[spot] = self.box_of[twin]
        if self.rows:
            self.close_innermost(open_depth)
            self.regroup()
            self.said.append("identical layers folded")

    def close_innermost(self, open_depth: int) -> None:
        """Beside a layer of a few boxes, the steps of one normalisation would take most of the room."""
        sizes = Counter(box.cluster for box in self.members if isinstance(box, Spot))
        parents = {cluster.parent for cluster in self.inventory.clusters}
        closed = {c for c in sizes.keys() - parents if sizes[c] > _FEW_STEPS and c.depth > open_depth + 1}
        for spot, box in self.box_of.items():
            if isinstance(box, Spot) and box.cluster in closed:
                self.box_of[spot] = box.cluster

    def cluster_of(self, box: Box) -> Cluster:
        return box if isinstance(box, Cluster) else self.members[box][0].cluster

    def bundle(self) -> None:
        """Draw each stretch of boxes as one."""
        sources = self.sources()
        inputs = [box for box in sources if isinstance(box, Spot) and box.op == "input"]
        for box in inputs if len(inputs) <= _MOST_INPUTS_APART else ():
            del sources[box]
        row = [box for box in sources_first(sources) if not isinstance(box, Bundle)]
        position: dict[Box, int] = {box: index for index, box in enumerate(row)}
        likenesses = [tuple(likeness(self.reader, spot) for spot in self.members[box]) for box in row]
        reads = [[position.get(source, -1) for source in sources[box]] for box in row]
        for start, stop, times in stretches(likenesses, reads):
            if len(boxes := row[start:stop]) > 1:
                home, *elsewhere = set(map(_home, boxes))
                bundle = Bundle(boxes, home if home and not elsewhere else self.inventory.root, times)
                self.box_of.update((spot, bundle) for box in boxes for spot in self.members[box])
        self.regroup()
        self.said.append("grouped into runs of nodes")

    def regroup(self) -> None:
        self.members = {}
        for spot, box in self.box_of.items():
            self.members.setdefault(box, []).append(spot)

    def sources(self) -> dict[Box, list[Box]]:
        return {
            box: [self.box_of[source] for source, _ in self.reads(inside) if source in self.box_of]
            for box, inside in self.members.items()
        }

    def reads(self, spots: Sequence[Spot]) -> list[tuple[Spot, Item | None]]:
        """Past a weight's plumbing, and without the edges from one folded layer to the next."""
        return [
            (self.left_out.get(source, source), operand)
            for spot in spots
            for source, operand in spot.sources
            if spot not in self.folded or source.op == "input"
        ]

    def cut(self) -> None:
        shares = {box: _share(self.attributes(inside)) for box, inside in self.members.items()}
        kept = sorted(shares, key=lambda box: -(shares[box] or 0))[:_AFTER_A_CUT]
        self.said.append(f"cut to the {len(kept)} with the largest share")
        self.bridges = bridges(kept, self.sources())
        chosen = set(kept)
        self.box_of = {spot: box for spot, box in self.box_of.items() if box in chosen}
        self.regroup()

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
            for source, operand in self.reads(inside):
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
                # Inside a layer that says "x 6", a box counts the nodes of one layer.
                is_whole = isinstance(box, Bundle) or box in self.rows
                count = sum(is_whole or spot not in self.folded for spot in inside)
                vertices.append(Vertex(self.merged(box), group, merged=count, cut=is_cut))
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
            if is_function or cluster in self.rows or (cluster.parent and children[cluster] > 1):
                group_of[cluster] = len(groups)
                groups.append(Group(self.title(cluster), parent))
        return groups, group_of

    def title(self, cluster: Cluster) -> str:
        if row := self.rows.get(cluster):
            last = row[-1].name.rpartition(".")[2]
            return f"{cluster.name} to {last}  x {len(row):,}"
        if cluster.evaluator is None:
            return cluster.name
        call = self.reader.call(cluster.evaluator)
        return str(call) + "".join(f"  [{key}: {fact}]" for key, fact in call.attributes.items())

    def merged(self, box: Cluster | Bundle) -> Node:
        each = self.attributes(self.members[box])
        common: dict[str, Scalar] = {
            key: fact
            for key, fact in each[0].items()
            if isinstance(fact, str) and all(other.get(key) == fact for other in each)
        }
        if (share := _share(each)) is not None:
            common["share"] = share
        if isinstance(box, Bundle):
            return replace(self.bundled(box), attributes=common)
        if box.evaluator:
            return replace(self.reader.node(box.evaluator), attributes=common)
        return Node(self.title(box), scope=box.name, attributes=common)

    def bundled(self, bundle: Bundle) -> Node:
        """Named by its two ends, and described by its commonest operators."""
        first, last = (
            shorten(self.reader.label(box.item) if isinstance(box, Spot) else box.name, 48)
            for box in (bundle.boxes[0], bundle.boxes[-1])
        )
        name = f"{first} to {last}" + (f"  x {bundle.times:,}" if bundle.times > 1 else "")
        ops = Counter(spot.op for spot in self.members[bundle] if spot.op)
        named = [op for op, _ in ops.most_common(_OPS_NAMED)] + (["..."] if len(ops) > _OPS_NAMED else [])
        end = bundle.boxes[-1]
        value = self.reader.value(end.item) if isinstance(end, Spot) else None
        return Node(name, ", ".join(named) or None, value=value)


def _home(box: Box) -> Cluster | None:
    return box.cluster if isinstance(box, Spot) else box.parent


def _share(each: Sequence[Mapping[str, Scalar]]) -> float | None:
    shares = [share for facts in each if isinstance(share := facts.get("share"), int | float)]
    return sum(shares) if shares else None
