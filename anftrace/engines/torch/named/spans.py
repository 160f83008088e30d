"""How far the values reach in tensors that are made from named sizes, such as positions."""

from __future__ import annotations

from typing import Any, NamedTuple

from anftrace.engines.torch.ir.graph import Node, Wire
from anftrace.engines.torch.ir.integers import INTEGERS, size_of
from anftrace.engines.torch.rules import plain_name
from anftrace.shapes import Size

_REARRANGING = """view reshape expand expand_as repeat squeeze unsqueeze to cpu long int clone contiguous
    detach getitem slice flip roll flatten transpose"""
_MAKE_NO_NEW_VALUES = set(_REARRANGING.split())


class Span(NamedTuple):
    """No value lies outside it."""

    least: Size
    most: Size


def span_of(node: Node, operands: dict[Node, Span | None]) -> Span | None:
    """The span of a node's result, given those of its operands."""

    def of(argument: Any) -> Span | None:
        if type(argument) in INTEGERS:
            return Span(size_of(argument), size_of(argument))
        return operands.get(argument.node) if isinstance(argument, Wire) else None

    name, spans = plain_name(node.op), [of(argument) for argument in node.args]
    if name in _MAKE_NO_NEW_VALUES:
        return spans[0]
    if node.kwargs.keys() - {"dtype", "device", "layout", "pin_memory"}:
        return None
    match name, spans:
        case "zeros", _:
            return of(0)
        case "arange", [Span(end, _)]:
            return Span(Size(0), end - 1)
        case "arange", [Span(start, _), Span(end, _)]:
            return Span(start, end - 1)
        case "add", [Span() as a, Span() as b]:
            return Span(a.least + b.least, a.most + b.most)
        case "sub", [Span() as a, Span() as b]:
            a, b = (b, a) if "rsub" in node.op else (a, b)
            return Span(a.least - b.most, a.most - b.least)
        case "clamp", [Span() as a, Span(low, _), Span(high, _)]:
            return Span(a.least.max(low).min(high), a.most.max(low).min(high))
    return None
