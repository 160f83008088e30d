"""From the result of a shape rule to the answer of `Adapter.origin`."""

from collections.abc import Sequence

from anftrace import Facet, Origin, Value
from anftrace.info.formula import SLOT, Formula
from anftrace.shapes.sizes import SAME, Size


def tensor_origin(
    facet: Facet,
    shape: Sequence[Size] | None,
    elements: Sequence[Size] | None,
    operands: Sequence[Value | None],
) -> Origin | None:
    """The origin of an axis, an element or the rank. The dtype is each engine's own business."""
    if isinstance(facet, tuple):
        return _origin(elements[facet[1]]) if elements and facet[1] < len(elements) else None
    if shape is None or facet in ("count", "dtype"):
        return None
    if isinstance(facet, int):
        return _origin(shape[facet]) if facet < len(shape) else None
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
    formula = Formula("+" if change > 0 else "-", (Formula(SLOT, value=0), Formula(value=abs(change))))
    return Origin([(givers[0], "rank")], formula)


def _origin(size: Size) -> Origin:
    sources = size.sources()
    formula = _formula(size, {source: index for index, source in enumerate(sources)})
    is_passed_on = formula == Formula(SLOT, value=0)
    return Origin(sources, formula if sources and not is_passed_on else None, _plain(size))


def _formula(size: Size, slots: dict[tuple[int, Facet], int]) -> Formula:
    if size.source:
        return Formula(SLOT, value=slots[size.source])
    if not size.parts:
        return Formula(value=_plain(size))
    if size.operation in (SAME, ""):
        return _formula(size.parts[0], slots)
    return Formula.of(size.operation, [_formula(part, slots) for part in size.parts])


def _plain(size: Size) -> int | str | None:
    return size.value if size.value is None or type(size.value) is int else str(size)
