"""From the result of a shape rule to the answer of `Adapter.origin`."""

from collections.abc import Sequence

from anftrace import Facet, Origin, Value
from anftrace.engines._shared.sizes import Size


def tensor_origin(
    facet: Facet,
    shape: Sequence[Size] | None,
    elements: Sequence[Size] | None,
    operands: Sequence[Value | None],
) -> Origin | None:
    """The origin of an axis, an element or the rank. The dtype is each engine's own business."""
    if isinstance(facet, tuple):
        return elements[facet[1]].origin() if elements and facet[1] < len(elements) else None
    if shape is None or facet in ("count", "dtype"):
        return None
    if isinstance(facet, int):
        return shape[facet].origin() if facet < len(shape) else None
    # The rank follows the operands that give the result its axes. A list of sizes sets it anew.
    sources = [source for size in shape for source in size.sources()]
    givers = list(dict.fromkeys(operand for operand, part in sources if isinstance(part, int)))
    ranks = {i: len(value.shape) for i, value in enumerate(operands) if value and value.shape is not None}
    givers = [operand for operand in givers or [0] if operand in ranks]
    if kept := [operand for operand in givers if ranks[operand] == len(shape)]:
        return Origin([(operand, "rank") for operand in kept])
    if not givers or any(isinstance(part, tuple) for _, part in sources):
        return Origin()
    change = len(shape) - ranks[givers[0]]
    return Origin([(givers[0], "rank")], f"{{0}} {'+' if change > 0 else '-'} {abs(change)}")
