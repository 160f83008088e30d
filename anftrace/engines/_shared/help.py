"""Help that has been checked: other inputs with which the model really passes."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from anftrace import Diagnostic, Report, Value
from anftrace.engines._shared.inputs import overrides

Specs = Mapping[str, Value]
_SECONDS = 1.0
_MOST_TRIES = 60
_MULTIPLES = (2, 4, 8, 16, 32, 64)


def with_checked_help(
    report: Report,
    inputs: Specs,
    passes: Callable[[Specs], bool],
    *,
    cost: float,
    declared: Specs | None = None,
) -> Report:
    """Add help to the first error that traces back to an input. `cost` is the CPU time of one check."""
    deadline = time.process_time() + _SECONDS
    tried: list[Specs] = [{}]
    for position, fault in enumerate(report.diagnostics):
        if fault.severity != "error" or fault.help:
            continue
        for change in _candidates(fault, inputs, declared or {}):
            change = {name: value for name, value in change.items() if value != inputs[name]}
            if change in tried:
                continue
            started = time.process_time()
            if started + cost > deadline or len(tried) > _MOST_TRIES:
                return report
            tried.append(change)
            if passes({**inputs, **change}):
                diagnostics = list(report.diagnostics)
                diagnostics[position] = replace(fault, help=_advice(change, declared or {}))
                return replace(report, diagnostics=tuple(diagnostics))
            cost = time.process_time() - started
    return report


def _advice(change: Specs, declared: Specs) -> str:
    advice = "passes with " + " and ".join(f"{name}={value}" for name, value in change.items())
    if fixed := [
        name for name, value in change.items() if name in declared and overrides(declared[name], value)
    ]:
        as_declared = f"`{fixed[0]}` as a fixed {declared[fixed[0]]}"
        advice += f", but the model declares {as_declared} and must be exported again"
    return advice


def _candidates(fault: Diagnostic, inputs: Specs, declared: Specs) -> Iterator[Specs]:
    """Likeliest first: what the model declares, another layout, what the clash implies, then nearby sizes."""
    suspects: list[tuple[str, list[int], object, list[object]]] = []
    for name, origin in itertools.product(inputs, fault.origins):
        steps = [step for step in origin.steps if step.op == "input" and step.name == name]
        if steps and inputs[name].kind == "tensor":
            axes = sorted(step.index for step in steps if step.facet == "axis" and step.index is not None)
            # A size that moves with this one implies nothing about it.
            fixed_apart = [o for o in fault.origins if not set(steps) & set(o.steps)]
            others: list[object] = [other.size for other in fixed_apart]
            suspects.append((name, axes, origin.size, others))
            if origin.facet == "dtype":
                yield from ({name: Value(str(dtype), inputs[name].shape)} for dtype in others if dtype)
            elif origin.facet == "rank" and (shape := inputs[name].shape) is not None:
                yield {name: Value(inputs[name].dtype, (1, *shape))}
    for name, axes, size, others in suspects:
        value, shape = inputs[name], inputs[name].shape or ()
        if axes and len(shape) >= 2:
            for moved in ((shape[0], shape[-1], *shape[1:-1]), (shape[0], *shape[2:], shape[1]), shape[::-1]):
                if any(moved[axis] in others for axis in axes) and (len(shape) == 2) == (
                    moved == shape[::-1]
                ):
                    yield {name: Value(value.dtype, moved)}
        for other in others:
            if isinstance(size, int) and isinstance(other, int) and size > 0:
                yield from _scaled(inputs, name, axes, other / size)
        if name in declared and len(fixed := declared[name].shape or ()) == len(shape):
            yield {name: Value(value.dtype, [a if isinstance(a, int) else b for a, b in zip(fixed, shape)])}
    for name, axes, _, _ in suspects:
        shape = inputs[name].shape or ()
        if axes and len(shape) > 2:
            yield {name: Value(inputs[name].dtype, (shape[0], shape[-1], *shape[1:-1]))}
            yield {name: Value(inputs[name].dtype, (shape[0], *shape[2:], shape[1]))}
    yield from _nearby(inputs, [(name, axes) for name, axes, _, _ in suspects if axes])


def _scaled(inputs: Specs, name: str, axes: Sequence[int], ratio: float) -> Iterator[Specs]:
    """The last few of the axes scaled alike, so that their product changes by `ratio`."""
    shape = inputs[name].shape or ()
    for count in sorted(range(1, len(axes) + 1), key=lambda count: count != 2):  # An area comes first.
        sizes = {
            axis: round(size * ratio ** (1 / count))
            for axis in axes[-count:]
            if isinstance(size := shape[axis], int)
        }
        yield from _resized(inputs, name, sizes)


def _nearby(inputs: Specs, suspects: Sequence[tuple[str, list[int]]]) -> Iterator[Specs]:
    """Sizes rounded to a multiple, or moved by a little, the smallest change first."""
    options = []
    for name, axes in suspects:
        shape = inputs[name].shape or ()
        # A fault on the height hides the same fault on the width.
        groups = [[axes[-1]], axes, list(range(2, len(shape))) if axes[-1] >= 2 else []]
        for group in groups:
            sizes = {axis: size for axis in group if isinstance(size := shape[axis], int)}
            moves = [{a: n + -n % k for a, n in sizes.items()} for k in _MULTIPLES]
            moves += [{a: n - n % k for a, n in sizes.items()} for k in _MULTIPLES]
            moves += [{a: n + step for a, n in sizes.items()} for step in (1, -1, 2, -2)]
            for move in moves:
                if move and min(move.values()) > 1:  # A 1 would pass by broadcasting, and mend nothing.
                    options.append((max(abs(move[axis] - sizes[axis]) for axis in move), name, move))
    for _, name, move in sorted(options, key=lambda option: option[0]):
        yield from _resized(inputs, name, move)


def _resized(inputs: Specs, name: str, sizes: Mapping[int, int]) -> Iterator[Specs]:
    """The input with new sizes: alone, then with the inputs of its shape, such as a mask."""
    shape = inputs[name].shape or ()
    if sizes and min(sizes.values()) > 0:
        resized = [sizes.get(axis, size) for axis, size in enumerate(shape)]
        yield {name: Value(inputs[name].dtype, resized)}
        yield {other: Value(value.dtype, resized) for other, value in inputs.items() if value.shape == shape}
