"""What a run leaves behind. It holds types and positions, and never a tensor."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from anftrace import Location, Value
from anftrace.shapes import Size

Site = tuple[CodeType, int]  # an instruction of Python code
Type = tuple[torch.dtype, Sequence[Any] | None]
_LISTED_NODES = 1000
_MOST_OPERATIONS = 16  # A longer computation, such as `total += n` in a loop, is not followed.


class Wire(NamedTuple):
    """A tensor: the node that made it, which of its outputs it is, and its type."""

    node: Node
    output: int
    type: Type


class Node:
    """An input, a weight, or an operator or module call, in whose arguments wires stand for tensors."""

    name: str | None = None
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = {}
    outputs: Sequence[Type] = ()
    sites: Sequence[Site] = ()  # innermost first, as far as the enclosing module's `forward`
    recorded: tuple[Location | None, str | None] | None = None  # an exported node's location and scope
    callees: Sequence[Call] = ()
    results: Sequence[Sequence[Wire]] = ()  # for each output of a `cond`, what its branches give

    def __init__(self, op: str, call: Call | None) -> None:
        self.op = op
        self.call = call

    def forget(self) -> None:
        """Let go of all that lies upstream."""
        self.args, self.kwargs, self.callees, self.results, self.call = (), {}, (), (), None

    @property
    def operands(self) -> list[Wire]:
        return list(wires_in([*self.args, *self.kwargs.values()]))


class Call:
    """A module, a function or a branch that is being run."""

    def __init__(
        self, name: str, path: str | None, function: Any, node: Node | None, base: FrameType | None
    ) -> None:
        self.name = name
        self.path = path
        self.function = function  # only to name the arguments by
        self.node = node or Node("call", None)  # holds the arguments, and where the call is written
        self.base = base  # the Python frame at which its nodes' sites end
        self.kind = ""  # a module's class
        self.nodes: deque[Node] = deque(maxlen=_LISTED_NODES)


def _remembering(compute: Callable[[Any, Any], Any], *, is_reflected: bool = False) -> Any:
    def method(self: Measured, other: object) -> Any:
        if type(other) not in INTEGERS:
            return compute(other, int(self)) if is_reflected else compute(int(self), other)
        other = other if isinstance(other, Measured) else Measured.of(Size(other))
        a, b = (other, self) if is_reflected else (self, other)
        number, operations = compute(int(a), int(b)), a.operations + b.operations + 1
        return Measured.of(compute(a.size, b.size), operations) if operations <= _MOST_OPERATIONS else number

    return method


class Measured(int):
    """A size that was read from a tensor, or computed from such sizes."""

    size: Size
    operations: int

    @classmethod
    def of(cls, size: Size, operations: int = 0) -> Measured:
        made = cls(size.value)
        made.size, made.operations = size, operations
        return made

    __add__, __radd__ = _remembering(operator.add), _remembering(operator.add, is_reflected=True)
    __sub__, __rsub__ = _remembering(operator.sub), _remembering(operator.sub, is_reflected=True)
    __mul__, __rmul__ = _remembering(operator.mul), _remembering(operator.mul, is_reflected=True)
    __floordiv__ = _remembering(operator.floordiv)


INTEGERS = (int, Measured)


def wires_in(value: Any) -> Iterator[Wire]:
    if isinstance(value, Wire):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from wires_in(item)


def type_of(tensor: torch.Tensor) -> Type:
    try:
        return tensor.dtype, tensor.shape
    except (RuntimeError, ValueError):  # Nested and uninitialised tensors have no shape.
        return tensor.dtype, None


def to_value(type_: Type) -> Value:
    """A size that depends on data is unknown."""
    dtype, shape = type_
    dims = None if shape is None else [size if type(size) is int else None for size in shape]
    return Value(str(dtype).removeprefix("torch."), dims)
