"""The stack, from the markers.

A graph is printed once, in the order of first visits and with the types of that visit. A node that is on the
stack several times keeps only its last marker. So in loops and recursion, depths are missing, the rest are
out of order, and the types beside them belong to another round.
"""

from collections import Counter
from typing import NamedTuple

from anftrace.engines.mindspore.dump import Dump, Graph, Statement

# Each visit reads its whole graph, so this keeps the work linear in the size of the dump.
_MAX_VISITS_OF_A_GRAPH = 8


class Marker(NamedTuple):
    """A statement that the dump marks as being on the stack."""

    graph: Graph
    statement: Statement
    left_out: int  # how many frames are missing just before this one
    is_stale: bool  # the graph may have been printed with an earlier visit's types


def read_markers(dump: Dump) -> list[Marker]:
    """The marked statements, outermost first."""
    marked: dict[int, tuple[Graph, Statement]] = {}
    last_depth: dict[Graph, int] = {}
    reach: dict[Graph, int] = {}  # the deepest marker in this graph or one that was printed before it
    deepest = 0
    for graph in dump.graphs:
        own = {s.depth: s for s in graph.statements if s.depth is not None}
        marked |= {depth: (graph, own[depth]) for depth in sorted(own)[-_MAX_VISITS_OF_A_GRAPH:]}
        last_depth[graph] = max(own, default=0)
        reach[graph] = deepest = max(deepest, last_depth[graph])

    found = []
    seen: Counter[Graph] = Counter()
    previous = stale_until = -1
    for depth in sorted(marked):
        graph, statement = marked[depth]
        if left_out := depth - previous - 1:
            # The last round runs from here through the graphs that were first visited earlier. With none
            # of those, nothing shows where it ends, but it is no longer than the rounds that are missing.
            stale_until = max(stale_until, reach[graph] if reach[graph] > depth else depth + left_out - 1)
        found.append(Marker(graph, statement, left_out, depth <= stale_until or seen[graph] > 0))
        seen[graph] += 1
        previous = depth
    return found
