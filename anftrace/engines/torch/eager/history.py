"""Reading the recorded nodes backwards, and pointing at them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable, Iterator

import torch

from anftrace import Location
from anftrace.engines.torch import rules
from anftrace.engines.torch.following.adapter import TorchAdapter
from anftrace.engines.torch.ir.graph import Node, Wire

CASTS = {"to", "type", "type_as", "float", "double", "half", "bfloat16", "long", "int", "cpu", "cuda"}
COPIES = {*CASTS, "clone", "detach", "data", "contiguous", "pin_memory", "as_tensor", "tensor"}
RESHAPES = {"view", "reshape", "squeeze", "unsqueeze", "flatten", "ravel", "view_as", "reshape_as"}


def name_of(node: Node) -> str:
    return node.name or rules.plain_name(node.op)


def note_at(node: Node, text: str) -> str | tuple[str, Location]:
    """A note that shows the node's line, if it has one."""
    location = TorchAdapter().location(node, None)
    return (text, location) if location else text


def as_failed(node: Node) -> Node:
    """A report marks the operands of a node that has no result."""
    failed = copy.copy(node)
    failed.outputs = ()
    return failed


def upstream(wires: Iterable[Wire]) -> Iterator[Node]:
    """The nodes that these tensors were computed from, the nearest first."""
    found = list(dict.fromkeys(wire.node for wire in wires))
    seen = set(found)
    for node in found:
        yield node
        for wire in node.operands:
            if wire.node not in seen:
                seen.add(wire.node)
                found.append(wire.node)


@functools.lru_cache(maxsize=1024)
def is_elementwise(op: str) -> bool:
    name = rules.plain_name(op)
    packet = getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, overload) for overload in getattr(packet, "overloads", tuple)()]
    aliases = ("absolute", "subtract", "multiply", "divide", "negative")  # These carry no tags.
    return name in COPIES or name in aliases or any(torch.Tag.pointwise in o.tags for o in overloads)
