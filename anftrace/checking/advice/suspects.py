"""The inputs that a clash traces back to."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from anftrace.checking.naming import Values
from anftrace.info.value import Dim
from anftrace.report.records import Lineage


@dataclass(frozen=True, slots=True)
class Suspect:
    """An input that one side of a clash came from."""

    name: str
    dtype: str
    shape: tuple[Dim, ...]
    axes: list[int]  # those that went into the side; none if its dtype or rank did
    origin: Lineage  # the side
    wanted: list[Dim]  # what the side might have to be, to fit the others


def find_suspects(origins: Sequence[Lineage], inputs: Values) -> Iterator[Suspect]:
    """The last input first, since later inputs, such as masks, are made to fit the first."""
    for name, origin in itertools.product(reversed(list(inputs)), origins):
        steps = {step for step in origin.steps if step.op == "input" and step.name == name}
        value = inputs[name]
        if not steps or value.kind != "tensor":
            continue
        shape = value.shape or ()
        blamed = {step.index for step in steps if step.facet == "axis"}
        # A size that moves with this one says nothing about what this one should be.
        wanted = [
            other.size
            for other in origins
            if other is not origin and not (steps & set(other.steps) and _is_mainly_an_input(other))
        ]
        if len(numbers := [size for size in wanted if isinstance(size, int)]) > 1:
            wanted += [math.prod(numbers), sum(numbers)]  # a reshape's target, or a split's parts
        axes = [axis for axis in range(len(shape)) if axis in blamed]
        yield Suspect(name, value.dtype, shape, axes, origin, wanted)


def input_axes(origins: Sequence[Lineage]) -> frozenset[tuple[str, int | None]]:
    """Each input, with its axis, at which the origins end."""
    ends = (step for origin in origins for step in origin.steps if not step.sources)
    return frozenset((step.name, step.index) for step in ends if step.op == "input")


def _is_mainly_an_input(origin: Lineage) -> bool:
    """Whether the main sources lead to an input. Those of a table cut to an input's length don't."""
    step = origin.steps[0]
    while step.sources:
        step = origin.steps[step.sources[0]]
    return step.op == "input"
