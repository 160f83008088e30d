"""Finding layers that repeat: modules in a row that do the same to the same types."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from anftrace.report.inventory import Cluster, Spot
from anftrace.report.outline import ancestry
from anftrace.report.reader import Reader


class Layer(NamedTuple):
    cluster: Cluster
    spots: list[Spot]


def likeness(reader: Reader, spot: Spot) -> Hashable:
    """What two nodes must share to be drawn as one."""
    operands = tuple(operand and reader.value(operand) for _, operand in spot.sources)
    return spot.op, tuple(reader.values(spot.item)), operands, tuple(reader.attributes(spot.item).items())


def repeated_layers(reader: Reader, spots: Sequence[Spot], drawn: set[Cluster]) -> Iterator[list[Layer]]:
    """Each row of identical layers among `drawn`, outermost first. `spots` has operands before users."""
    position = {spot: index for index, spot in enumerate(spots)}
    own: dict[Cluster, list[Spot]] = defaultdict(list)
    for spot in spots:
        own[spot.cluster].append(spot)
    clusters = ancestry(own)
    sizes = Counter({cluster: len(inside) for cluster, inside in own.items()})
    children: dict[Cluster, list[Cluster]] = defaultdict(list)
    for cluster in reversed(clusters):
        if cluster.parent:
            sizes[cluster.parent] += sizes[cluster]
            children[cluster.parent].append(cluster)

    def layer(cluster: Cluster) -> Layer:
        family = [cluster]
        for member in family:
            family += children[member]
        return Layer(cluster, sorted((s for member in family for s in own[member]), key=position.__getitem__))

    pending = clusters[:1]
    while pending:
        kinds: dict[Hashable, list[Cluster]] = defaultdict(list)
        for child in children[pending.pop()]:
            if child in drawn:
                kinds[re.sub(r"\d+", "", child.name), sizes[child]].append(child)
        for alike in kinds.values():
            if len(alike) == 1 or any(cluster.evaluator for cluster in alike):
                pending += alike
                continue
            layers = sorted(map(layer, alike), key=lambda layer: position[layer.spots[-1]])
            for row in _rows(reader, layers, position):
                pending.append(row[0].cluster)
                if len(row) > 1:
                    yield row


def _rows(reader: Reader, layers: Sequence[Layer], shown: dict[Spot, int]) -> list[list[Layer]]:
    """A layer joins a row if it reads the one before, and besides only inputs and what the first reads."""
    rows: list[list[Layer]] = []
    first_form, first_reads = None, set[Spot]()
    for layer in layers:
        inside = {spot: index for index, spot in enumerate(layer.spots)}
        form = [(likeness(reader, spot), [inside.get(s) for s, _ in spot.sources]) for spot in layer.spots]
        reads = {s for spot in layer.spots for s, _ in spot.sources if s in shown and s not in inside}
        if form == first_form:
            others = reads.difference(rows[-1][-1].spots)
            if others != reads and all(spot.op == "input" for spot in others - first_reads):
                rows[-1].append(layer)
                continue
        rows.append([layer])
        first_form, first_reads = form, reads
    return rows
