"""Making a graph small enough to read: collapsing its scopes, and cutting it."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from anftrace.report.inventory import Cluster, Inventory, Spot

MAX_BOXES = 60
# Exporters put these between a weight and its user. In lower case, as libraries spell them differently.
_PLUMBING = {"identity", "cast", "transpose", "reshape", "squeeze", "unsqueeze", "constantofshape"}
_PLUMBING |= {"quantize", "dequantize", "quantizelinear", "dequantizelinear"}


@dataclass(eq=False, slots=True)
class Bundle:
    """Boxes in a row that no module holds together. They may be the same few, several `times` over."""

    boxes: list[Spot | Cluster]
    parent: Cluster
    times: int


Box = Spot | Cluster | Bundle
"""What is drawn as one vertex."""

_T = TypeVar("_T")


def plumbing(spots: Iterable[Spot]) -> dict[Spot, Spot]:
    """The nodes that only hand on a weight or a constant, each with the one that it hands on."""
    candidates = {
        spot: [source for source, _ in spot.sources]
        for spot in spots
        if spot.sources and (spot.op or "").lower() in _PLUMBING
    }
    found: dict[Spot, Spot] = {}
    for spot in sources_first(candidates):
        if all(source.is_stored or source in found for source in candidates[spot]):
            found[spot] = found.get(candidates[spot][0], candidates[spot][0])
    return found


def collapse(inventory: Inventory, spots: Sequence[Spot], open_depth: int) -> dict[Box, list[Spot]]:
    """The members of each box, at the deepest level that fits. If none does, at the one to cut."""
    level = _level(spots, open_depth)
    closed: dict[Cluster | None, Cluster] = {}
    for cluster in inventory.clusters:
        if cluster.depth >= level:
            closed[cluster] = closed.get(cluster.parent, cluster)
    members: dict[Box, list[Spot]] = defaultdict(list)
    for spot in spots:
        members[closed.get(spot.cluster, spot)].append(spot)
    return {box if len(inside) > 1 else inside[0]: inside for box, inside in members.items()}


def _level(spots: Sequence[Spot], open_depth: int) -> int:
    nodes_at = Counter(spot.cluster.depth for spot in spots)
    clusters_at = Counter(cluster.depth for cluster in ancestry(spot.cluster for spot in spots))
    level = open_depth + 1
    outside = sum(count for depth, count in nodes_at.items() if depth < level)
    while clusters_at[level]:
        outside += nodes_at[level]
        # One box around everything would fit, and show nothing.
        is_one_box = clusters_at[level] == 1 and outside - nodes_at[level] < MAX_BOXES // 10
        if outside + clusters_at[level + 1] > MAX_BOXES and not is_one_box:
            break
        level += 1
    return level


def ancestry(clusters: Iterable[Cluster | None]) -> list[Cluster]:
    """The clusters and all around them, each once, a parent before its children."""
    found: dict[Cluster, None] = {}
    for cluster in clusters:
        while cluster and cluster not in found:
            found[cluster] = None
            cluster = cluster.parent
    return sorted(found, key=lambda cluster: cluster.depth)


def sources_first(sources: Mapping[_T, Sequence[_T]]) -> list[_T]:
    """The keys, in their own order as far as that puts each after its sources."""
    entered: set[_T] = set()
    ordered = []
    pending = [(key, False) for key in reversed(list(sources))]
    while pending:
        key, is_done = pending.pop()
        if is_done:
            ordered.append(key)
        elif key in sources and key not in entered:
            entered.add(key)
            pending += [(key, True), *((source, False) for source in reversed(sources[key]))]
    return ordered


def nearest(starts: Iterable[_T], links: Mapping[_T, Iterable[_T]], limit: int) -> list[_T]:
    """Up to `limit` nodes, breadth first."""
    found = dict.fromkeys(starts)
    queue = deque(found)
    while queue and len(found) < limit:
        new = dict.fromkeys(other for other in links.get(queue.popleft(), ()) if other not in found)
        found |= new
        queue += new
    return list(found)[:limit]


def bridges(kept: Sequence[Box], sources: Mapping[Box, Iterable[Box]]) -> dict[tuple[Box, Box], int]:
    """Pairs of kept boxes that are joined through boxes that were cut, and through how many."""
    users = defaultdict(list)
    for box, behind in sources.items():
        for source in behind:
            users[source].append(box)
    # Each cut box remembers only the nearest kept one behind it, which keeps this linear.
    reached = {box: (box, 0) for box in kept}
    found: dict[tuple[Box, Box], int] = {}
    queue = deque(kept)
    while queue:
        start, between = reached[box := queue.popleft()]
        for user in users[box]:
            if user not in reached:
                reached[user] = start, between + 1
                queue.append(user)
            elif between and not reached[user][1] and user is not start:
                found.setdefault((start, user), between)
    return found
