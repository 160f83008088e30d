"""Finding a module for the nodes that an optimiser made, which have neither a module nor a line."""

from __future__ import annotations

from collections import defaultdict
from functools import reduce

from anftrace.report.inventory import Cluster, Inventory, Spot


def house_strays(inventory: Inventory) -> None:
    """Move each patch of such nodes into the module that holds all that it reads and all that reads it.

    Left outside, one such node in every layer keeps the layers from being seen as identical.
    """
    reader = inventory.reader
    working = [spot for spot in inventory.spots if not spot.is_stored]
    if all(spot.cluster.evaluator or spot.cluster is inventory.root for spot in working):
        return
    neighbours: dict[Spot, list[Spot]] = defaultdict(list)
    for spot in working:
        for source in (source for source, _ in spot.sources if not source.is_stored):
            neighbours[spot].append(source)
            neighbours[source].append(spot)
    strays = {
        spot
        for spot in working
        if spot.op != "input" and not reader.scope(spot.item) and not reader.location(spot.item)
    }
    while strays:
        patch, around = [strays.pop()], set[Spot]()
        for spot in patch:
            for other in neighbours[spot]:
                if other in strays:
                    strays.remove(other)
                    patch.append(other)
                else:
                    around.add(other)
        around.difference_update(patch)
        # Where the neighbours have no line either, a missing one tells nothing.
        if len(around) > 1 and all(reader.location(spot.item) for spot in around):
            home = reduce(_holding_both, (spot.cluster for spot in around))
            for spot in patch:
                if home.depth > spot.cluster.depth and not home.evaluator:
                    spot.cluster = home


def _holding_both(first: Cluster, second: Cluster) -> Cluster:
    while first is not second:
        first, second = (first, second) if first.depth >= second.depth else (second, first)
        first = first.parent or second
    return first
