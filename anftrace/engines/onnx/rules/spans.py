"""How far positions reach, once a range is shifted, scaled, clamped or paired with another.

A table that they index sets a limit on the sizes. So a span must be exact: a mere bound would cry wolf.
"""

import itertools

from anftrace.engines.onnx.ir.elements import on_integers
from anftrace.engines.onnx.ir.types import NO_SPAN, Span, Type
from anftrace.engines.onnx.operators.op import Op
from anftrace.shapes import Expression, Size, holds


def combined_span(op: Op) -> Span:
    """Of an element-wise operator's result."""
    if op.name == "Neg":
        return _negated(op.type(0).span)
    if op.name == "Abs":
        span = op.type(0).span
        return Span(None, _end_by_end("Max", span, _negated(span)).most)
    if op.name == "Where":
        least, most = _span_of(op.type(0))
        is_decided = least is not None and least == most
        return _span_of(op.type(1 if least else 2)) if is_decided else NO_SPAN
    if len(op.inputs) != 2 or op.type(0).span == op.type(1).span == NO_SPAN:
        return NO_SPAN
    a, b = _span_of(op.type(0)), _span_of(op.type(1))
    if op.name in ("Less", "Greater"):  # Exporters wrap an index with `Where(i < 0, i + n, i)`.
        low, high = (b, a) if op.name == "Less" else (a, b)
        return Span(0, 0) if holds(Size(low.most) <= Size(high.least)) else NO_SPAN
    if op.name == "Mod":
        return a if holds((Size(a.least) >= 0) & (Size(a.most) < Size(b.least))) else NO_SPAN
    if not (a.least == a.most or b.least == b.most or _meet_in_every_pair(op.type(0), op.type(1))):
        return NO_SPAN
    if op.name in ("Add", "Min", "Max"):
        return _end_by_end(op.name, a, b)
    if op.name == "Sub":
        return _end_by_end("Add", a, _negated(b))
    for moved, by in {"Mul": [(a, b), (b, a)], "Div": [(a, b)]}.get(op.name, ()):
        if by.least == by.most and holds(Size(by.least) >= (1 if op.name == "Div" else 0)):
            return _end_by_end(op.name, moved, by)
    return NO_SPAN


def clipped_span(op: Op) -> Span:
    span = op.type(0).span
    for operand, name in ((1, "Max"), (2, "Min")):
        if op.has(operand) and span != NO_SPAN:
            span = _end_by_end(name, span, _span_of(op.type(operand)))
    return span


def cumulated_span(op: Op, length: Size) -> Span:
    """Positions are also counted by adding up ones."""
    least, most = op.type(0).span
    if op.name != "CumSum" or type(least) is not int or least != most or least < 0:
        return NO_SPAN
    skipped = op.attr("exclusive", 0)
    return Span(least * (1 - skipped), ((length - skipped) * least).value)


def joined_span(op: Op) -> Span:
    """Of all the operands' elements together."""
    types = [op.type(operand) for operand in range(len(op.inputs))]
    if all(type_.span == NO_SPAN for type_ in types):
        return NO_SPAN
    span, *others = map(_span_of, types)
    for other in others:
        span = Span(_end_by_end("Min", span, other).least, _end_by_end("Max", span, other).most)
    return span


def _meet_in_every_pair(a: Type, b: Type) -> bool:
    """True of `i[:, None] - i[None, :]`, and not of `i - i`."""
    axes = itertools.zip_longest((a.shape or ())[::-1], (b.shape or ())[::-1], fillvalue=1)
    return all(1 in sizes for sizes in axes)


def _span_of(type_: Type) -> Span:
    match type_.elements:
        case [int() | Expression() as only]:
            return Span(only, only)
        case [*numbers] if numbers and all(type(number) is int for number in numbers):
            return Span(min(numbers), max(numbers))
    return type_.span


def _negated(span: Span) -> Span:
    return _end_by_end("Sub", Span(0, 0), Span(span.most, span.least))


def _end_by_end(name: str, a: Span, b: Span) -> Span:
    return Span(*(None if None in ends else on_integers(name, list(ends)) for ends in zip(a, b)))
