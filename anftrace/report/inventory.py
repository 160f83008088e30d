"""Walking a whole graph, and keeping only what is needed to choose the part to draw."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from anftrace.report.reader import Item, Reader
from anftrace.report.records import STORED_OPS
from anftrace.tracing.adapter import identity

# An adapter that makes its nodes afresh, and has no `key`, can describe a graph that never ends.
_MAX_UNLISTED = 250_000  # nodes beyond those that the top graph lists
_MAX_CONTEXTS = 12_000  # of one node
# A small program can make exponentially many calls.
_MAX_CALLS = 10_000
_MAX_CALLED_NODES = 50_000


@dataclass(eq=False, slots=True)
class Cluster:
    """One evaluation of a function, or a module path inside one."""

    name: str
    parent: Cluster | None = None
    depth: int = 0
    evaluator: Item | None = None


@dataclass(eq=False, slots=True)
class Spot:
    """A node. Each of its sources comes with the operand that reads it, or None for a callee's result."""

    item: Item
    op: str | None
    cluster: Cluster
    sources: list[tuple[Spot, Item | None]] = field(default_factory=list)

    @property
    def is_stored(self) -> bool:
        return self.op in STORED_OPS


class Inventory:
    """Every node behind the outputs or in an evaluator, callers before their callees."""

    def __init__(self, reader: Reader, outputs: Sequence[Item], evaluator: Item | None) -> None:
        self.reader = reader
        self.root = Cluster(reader.label(evaluator) if evaluator else "", evaluator=evaluator)
        self.spots: list[Spot] = []
        self.clusters: list[Cluster] = []
        self._by_key: dict[Hashable, Spot] = {}
        self._modules: dict[tuple[Cluster, str], Cluster] = {}
        self._calls: deque[tuple[Spot, Item]] = deque()
        self._contexts: Counter[Hashable] = Counter()
        self._most_nodes = _MAX_UNLISTED
        top = self._read(self.root, outputs)
        own_nodes = len(self.spots)
        self.outputs = [self._spot(reader.producer(item), self.root) for item in outputs]
        results = {reader.key(evaluator): top} if evaluator else {}
        while self._calls:
            call, callee = self._calls.popleft()
            if (key := reader.key(callee)) not in results:
                if len(results) > _MAX_CALLS or len(self.spots) > own_nodes + _MAX_CALLED_NODES:
                    reader.problems["calls"] = f"only the first {len(results) - 1:,} calls were followed"
                    continue
                self.clusters.append(
                    Cluster(reader.label(callee), call.cluster, call.cluster.depth + 1, callee)
                )
                results[key] = self._read(self.clusters[-1], ())
            call.sources += [(result, None) for result in results[key]]

    def _read(self, function: Cluster, outputs: Sequence[Item]) -> list[Spot]:
        """Add a function's nodes, and return those that none of them reads: its results."""
        reader, first = self.reader, len(self.spots)
        listed = []
        if function.evaluator:
            listed = reader.refs(function.evaluator, "nodes")
            if function is self.root:
                listed = reader.refs(function.evaluator, "parameters") + listed
                self._most_nodes += len(listed)
        for item in (*listed, *outputs):
            self._spot(reader.producer(item), function)
        position = first
        while position < len(self.spots) <= self._most_nodes:
            spot = self.spots[position]
            position += 1
            for operand in reader.refs(spot.item, "operands"):
                spot.sources.append((self._spot(reader.producer(operand), function, spot), operand))
            self._calls += ((spot, callee) for callee in reader.refs(spot.item, "callees"))
        if position < len(self.spots):
            reader.problems["size"] = f"only the first {len(self.spots):,} nodes were read"
        own = self.spots[first:]
        used = {source for spot in own for source, _ in spot.sources}
        return [spot for spot in own if spot not in used]

    def _spot(self, item: Item, function: Cluster, user: Spot | None = None) -> Spot:
        key = self.reader.key(item)
        if key not in self._by_key:
            op, scope = self.reader.op(item), self.reader.scope(item)
            if scope:
                cluster = self._module(function, scope)
            elif op == "input":
                cluster = self.root
            else:
                cluster = user.cluster if user and op in STORED_OPS else function
            self._by_key[key] = Spot(item, op, cluster)
            self.spots.append(self._by_key[key])
            if item.ref.ctx is not None:
                self._contexts[node := identity(item.ref.node)] += 1
                if self._contexts[node] > _MAX_CONTEXTS:
                    self._most_nodes = 0
        return self._by_key[key]

    def _module(self, function: Cluster, scope: str) -> Cluster:
        if (function, scope) not in self._modules:
            parent, parts = function, scope.split(".")
            for length in range(1, len(parts) + 1):
                key = function, ".".join(parts[:length])
                if key not in self._modules:
                    self._modules[key] = Cluster(key[1], parent, parent.depth + 1)
                    self.clusters.append(self._modules[key])
                parent = self._modules[key]
        return self._modules[function, scope]
