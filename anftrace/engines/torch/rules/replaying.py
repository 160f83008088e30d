"""A recorded call made again, with other sizes or dtypes, on tensors that hold nothing of the user's."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from anftrace.engines.torch import private
from anftrace.engines.torch.ir.graph import Node, Wire
from anftrace.engines.torch.ir.integers import Measured, plain
from anftrace.shapes import Shape, Size, Unknown

Shapes = list[tuple[int, ...]]
_HOMES = (torch.nn.functional, torch.Tensor, torch, torch.ops.aten)
_IN_A_PACKAGE = re.compile(r"(linalg|fft|special)_(.+)")
_NO_OPERATORS = {"backward", "grad", "call", "raise", "cond", "register_hook", "apply_", "share_memory_"}
_MOST_SIZES = 48


@dataclass(frozen=True)
class _Tensor:
    operand: int
    places: range  # of its axes, among the call's numbers


@dataclass(frozen=True)
class _Integer:
    place: int


@dataclass(unsafe_hash=True)
class Replay:
    """Its `numbers` are the operands' axes, and the integer arguments that were read from a shape.

    Two replays are equal if PyTorch can't tell them apart, so one answer serves every layer of a stack.
    """

    op: str
    numbers: tuple[int, ...]
    dtypes: tuple[torch.dtype, ...]
    spelling: str
    arguments: Any = field(compare=False)

    @classmethod
    def of(cls, node: Node) -> tuple[Replay, Shape]:
        """Also the size that each number stands for. Raises `Unknown` if the call can't be made again."""
        sizes: Shape = []
        numbers: list[int] = []
        dtypes: list[torch.dtype] = []

        def blank(value: Any) -> Any:
            if isinstance(value, Wire):
                dtype, shape = value.type
                if shape is None or not all(type(size) is int for size in shape):
                    raise Unknown
                sizes.extend(Size(size, (len(dtypes), axis)) for axis, size in enumerate(shape))
                numbers.extend(shape)
                dtypes.append(dtype)
                return _Tensor(len(dtypes) - 1, range(len(numbers) - len(shape), len(numbers)))
            if isinstance(value, Measured):
                sizes.append(value.size)
                numbers.append(plain(value))
                return _Integer(len(numbers) - 1)
            return _mapped(blank, value)

        # Of an argument such as a device, a layout or a generator, only the type was recorded.
        keywords = {key: value for key, value in node.kwargs.items() if not isinstance(value, type)}
        keywords.pop("device", None)
        arguments = blank([list(node.args), keywords])
        if node.op in _NO_OPERATORS or len(numbers) > _MOST_SIZES:
            raise Unknown
        return cls(node.op, tuple(numbers), tuple(dtypes), repr(arguments), arguments), sizes

    def functions(self) -> list[Any]:
        """What the operator's name may mean: `unfold` is one thing as a function and another as a method."""
        found = [getattr(home, self.op, None) for home in _HOMES]
        if match := _IN_A_PACKAGE.fullmatch(self.op):
            found.insert(0, getattr(getattr(torch, match[1]), match[2], None))
        found.append(getattr(torch.linalg, self.op, None))
        return [function for function in found if callable(function) and not isinstance(function, type)]

    def run(
        self,
        function: Any,
        numbers: Sequence[int],
        dtypes: Sequence[torch.dtype] = (),
        device: str = "meta",
        reshaped: tuple[int, Sequence[int]] | None = None,
    ) -> Shapes | None:
        """The results' shapes, or None if PyTorch refuses. `reshaped` is an operand and a shape for it."""

        def filled(value: Any) -> Any:
            if isinstance(value, _Tensor):
                shape: Sequence[int] = [numbers[place] for place in value.places]
                if reshaped and reshaped[0] == value.operand:
                    shape = reshaped[1]
                return torch.zeros(shape, dtype=(dtypes or self.dtypes)[value.operand], device=device)
            return numbers[value.place] if isinstance(value, _Integer) else _mapped(filled, value)

        try:
            args, kwargs = filled(self.arguments)
            result = function(*args, **kwargs, **({} if self.dtypes else {"device": device}))
        except Exception:
            return None
        results = result if isinstance(result, list | tuple) else [result]
        return [tuple(tensor.shape) for tensor in results if isinstance(tensor, torch.Tensor)]

    def fewest(self, function: Any, places: Sequence[int], to: int, keep: int | None = None) -> list[int]:
        """Of places that let the call pass when all are set `to` a number, those that it can't do without."""
        needed = list(places)
        for place in places:
            rest = [other for other in needed if other != place]
            if place != keep and self.run(function, self.changed(rest, to)) is not None:
                needed = rest
        return needed

    def changed(self, places: Sequence[int], to: int) -> list[int]:
        return [to if place in places else number for place, number in enumerate(self.numbers)]

    def places_of(self, number: int) -> list[int]:
        return [place for place, other in enumerate(self.numbers) if other == number]


def _mapped(convert: Any, value: Any) -> Any:
    if isinstance(value, slice):
        return slice(*map(convert, (value.start, value.stop, value.step)))
    if isinstance(value, dict):
        return {key: convert(item) for key, item in value.items()}
    return type(value)(map(convert, value)) if isinstance(value, list | tuple) else value


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """A block for replays, which no recorder, fake mode, warning filter or random generator notices."""
    with (
        private.no_function_modes(),
        private.no_dispatch_modes(),
        private.no_transforms(),
        torch.random.fork_rng(devices=[]),
        warnings.catch_warnings(action="ignore"),
    ):
        yield
