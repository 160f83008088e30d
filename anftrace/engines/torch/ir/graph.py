"""What a run leaves behind. It holds types and positions, and never a tensor."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from anftrace import Location, Value
from anftrace.engines.torch.ir.integers import Measured
from anftrace.shapes import Shape, Size

Site = tuple[CodeType, int]  # an instruction of Python code
Type = tuple[torch.dtype, Sequence[Any] | None]
_LISTED_NODES = 1000


class Wire(NamedTuple):
    """A tensor: the node that made it, which of its outputs it is, and its type."""

    node: Node
    output: int
    type: Type

    @property
    def value(self) -> Value:
        return self.node.value(self.output, self.type)


class Node:
    """An input, a weight, or an operator or module call, in whose arguments wires stand for tensors."""

    name: str | None = None
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = {}
    outputs: Sequence[Type] = ()
    named: Sequence[Shape] = ()  # the outputs' shapes in terms of named sizes, if they depend on any
    sites: Sequence[Site] = ()  # innermost first, as far as the enclosing module's `forward`
    recorded: tuple[Location | None, str | None] | None = None  # an exported node's location and scope
    callees: Sequence[Call] = ()
    results: Sequence[Sequence[Wire]] = ()  # for each output of a `cond`, what its branches give
    uses: Mapping[str, Location] = {}  # of a `raise`, where each of `kwargs` is written
    compared: Sequence[Size] = ()  # of a `raise`, the sizes whose comparison led to it
    is_buffer = False  # of a weight that is no `nn.Parameter`
    sequence = -1  # in a real run, the number that autograd gives to the first gradient function made here
    made: Callable[[], object] | None = None  # in a real run, a weak reference to its first result
    made_id = 0  # and the `id` of that

    def __init__(self, op: str, call: Call | None) -> None:
        self.op = op
        self.call = call

    def value(self, output: int, type_: Type | None = None) -> Value:
        """An output's type, with names where it has any."""
        value = to_value(type_ or self.outputs[output])
        return Value(value.dtype, [size.value for size in self.named[output]]) if self.named else value

    def forget(self) -> None:
        """Let go of all that lies upstream."""
        self.args = self.callees = self.results = ()
        self.kwargs, self.call = Node.kwargs, None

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
        self.reads: dict[Site, Wire] = {}  # in a real run, whose shape each instruction has last read
        self.nodes: deque[Node] = deque(maxlen=_LISTED_NODES)


def wires_in(value: Any) -> Iterator[Wire]:
    if isinstance(value, Wire):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from wires_in(item)


def integers_in(node: Node) -> Iterator[Measured]:
    """The arguments that were read from a tensor's shape."""
    pending = [*node.args, *node.kwargs.values()]
    for value in pending:
        if isinstance(value, Measured):
            yield value
        elif isinstance(value, slice):
            pending += (value.start, value.stop, value.step)
        elif type(value) in (list, tuple):
            pending += value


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
