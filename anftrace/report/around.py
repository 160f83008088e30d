"""The part of a graph that a name picks."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from anftrace.info.errors import InputError
from anftrace.report.inventory import Cluster, Inventory, Spot
from anftrace.report.outline import nearest

_NEIGHBOURS = 24
_MAX_COMPARED = 2_000


class Selection(NamedTuple):
    spots: list[Spot]
    focus: list[Spot]
    depth: int = 0  # of the module or function that was asked for, which must stay open


def part_around(inventory: Inventory, name: str) -> Selection:
    """A node or value with its neighbours, or else a module or function with what touches it."""
    names: dict[str, dict[Spot, None]] = defaultdict(dict)
    for known, spot in _names(inventory):
        names[known][spot] = None
    if name in names:
        return _neighbourhood(inventory, list(names[name]))
    if picked := [cluster for cluster in (inventory.root, *inventory.clusters) if cluster.name == name]:
        return _inside(inventory, picked)
    close = _closest(name, [*names, *(cluster.name for cluster in inventory.clusters)])
    hint = f"; the nearest names are {', '.join(f'`{other}`' for other in close)}" if close else ""
    raise InputError(f"no node, value or module is named `{name}`{hint}")


def _names(inventory: Inventory) -> Iterator[tuple[str, Spot]]:
    for spot in inventory.spots:
        yield inventory.reader.label(spot.item), spot
        if isinstance(results := spot.item.ref.name, str):
            yield from ((result, spot) for result in results.split(", "))
        for source, operand in spot.sources:
            if operand and isinstance(operand.ref.name, str):
                yield operand.ref.name, source


def _neighbourhood(inventory: Inventory, focus: list[Spot]) -> Selection:
    focus = focus[:_NEIGHBOURS]
    links: dict[Spot, list[Spot]] = defaultdict(list)
    for spot in inventory.spots:
        for source, _ in spot.sources:
            # A shared constant would bring in its users from all over the graph.
            if not source.is_stored or spot in focus or source in focus:
                links[spot].append(source)
            if not source.is_stored or source in focus:
                links[source].append(spot)
    near = set(nearest(focus, links, len(focus) + _NEIGHBOURS))
    return Selection([spot for spot in inventory.spots if spot in near], focus)


def _inside(inventory: Inventory, picked: list[Cluster]) -> Selection:
    clusters = set(picked)
    for cluster in inventory.clusters:  # a parent comes before its children
        if cluster.parent in clusters:
            clusters.add(cluster)
    kept: set[Spot] = set()
    for spot in inventory.spots:
        if spot.cluster in clusters:
            kept.update([spot], (source for source, _ in spot.sources))
        elif any(source.cluster in clusters and not source.is_stored for source, _ in spot.sources):
            kept.add(spot)
    return Selection([spot for spot in inventory.spots if spot in kept], [], max(c.depth for c in picked))


def _closest(name: str, names: list[str]) -> list[str]:
    """Names that hold the given one, then names like it. difflib is too slow for all of a large graph."""
    pairs = {name[i : i + 2] for i in range(len(name) - 1)}
    names = list(dict.fromkeys(filter(None, names)))
    holding = sorted((other for other in names if name.lower() in other.lower()), key=len)
    names.sort(key=lambda other: (-sum(pair in other for pair in pairs), len(other)))
    alike = difflib.get_close_matches(name, names[:_MAX_COMPARED], cutoff=0)
    return list(dict.fromkeys(holding[:2] + alike))[:3]
