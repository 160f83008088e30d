"""Help that has been checked: other inputs with which the model really passes."""

from __future__ import annotations

import itertools
import math
import operator
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from anftrace import Diagnostic, Report, Tracer, Value
from anftrace.checking.inputs import overrides, spelled
from anftrace.shapes.symbols import Dim

Specs = Mapping[str, Value]
_TRACER = Tracer(name="help")
SECONDS_FOR_HELP = 1.0
_MOST_TRIES = 60
_MOST_NAMED = 3
_IMAGE_SIZES = (8, 16, 28, 32, 48, 64, 84, 96, 128, 224, 256, 299, 384, 512, 640, 1024)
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
    report = _without_repeats(report)
    deadline = time.process_time() + SECONDS_FOR_HELP
    tried: list[Specs] = [{}]
    for position, fault in enumerate(report.diagnostics):
        if fault.severity != "error" or fault.help:
            continue
        for change in _ranked(_candidates(fault, inputs, declared or {}), inputs, declared or {}):
            if change in tried:
                continue
            started = time.process_time()
            if started + cost > deadline or len(tried) > _MOST_TRIES:
                return report
            tried.append(change)
            with _TRACER.attempt("other inputs, for help"):  # so that a trace tells it from the check
                has_passed = passes({**inputs, **change})
            if has_passed:
                diagnostics = list(report.diagnostics)
                diagnostics[position] = replace(fault, help=_advice(change, declared or {}))
                if all(_is_permuted(inputs[name], value) for name, value in change.items()):
                    # The wrong layout is the one fault, however many nodes it upsets.
                    errors = [d for d in diagnostics if d.severity == "error"]
                    diagnostics = _folded(diagnostics, diagnostics[position], errors)
                return replace(report, diagnostics=tuple(diagnostics))
            cost = time.process_time() - started
    return report


def _without_repeats(report: Report) -> Report:
    """The same clash of the same input axes, as in an attention's keys and values, is one fault."""
    alike: dict[object, list[Diagnostic]] = {}
    for fault in report.diagnostics:
        ends = [step for origin in fault.origins for step in origin.steps if not step.sources]
        axes = frozenset((step.name, step.index) for step in ends if step.op == "input")
        if fault.severity == "error" and axes:
            alike.setdefault((fault.code, fault.message, axes), []).append(fault)
    diagnostics = list(report.diagnostics)
    for faults in alike.values():
        diagnostics = _folded(diagnostics, faults[0], faults)
    return replace(report, diagnostics=tuple(diagnostics))


def _folded(diagnostics: list[Diagnostic], kept: Diagnostic, group: list[Diagnostic]) -> list[Diagnostic]:
    """With the others of `group` only named, in a note on `kept`."""
    others = {id(fault): fault.node.name for fault in group if fault is not kept and fault.node}
    if not others:
        return diagnostics
    names = ", ".join(f"`{name}`" for name in list(others.values())[:_MOST_NAMED])
    more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
    noted = replace(kept, notes=(*kept.notes, f"the same input also fails at {names}{more}"))
    return [noted if fault is kept else fault for fault in diagnostics if id(fault) not in others]


def _is_permuted(before: Value, after: Value) -> bool:
    return before.shape != after.shape and Counter(before.shape or ()) == Counter(after.shape or ())


def _ranked(changes: Iterable[Specs], inputs: Specs, declared: Specs) -> list[Specs]:
    """First what the file takes as it is, with the axes that it names alike kept equal."""
    ranked = []
    for change in changes:
        tied = _tied(change, inputs, declared)
        for option in (tied, change):
            differing = {name: value for name, value in option.items() if value != inputs[name]}
            # Another rank is only ever tried for a good reason, so it keeps its place.
            needs_export = any(
                overrides(declared[name], value) and len(value.shape or ()) == len(inputs[name].shape or ())
                for name, value in differing.items()
                if name in declared
            )
            ranked.append(((needs_export, option != tied), differing))
    return [change for _, change in sorted(ranked, key=lambda pair: pair[0])]


def _tied(change: Specs, inputs: Specs, declared: Specs) -> Specs:
    """The change, made to every axis of the same declared name and size too."""

    def axes(name: str) -> list[tuple[Dim, Dim, Dim]]:
        value = change.get(name, inputs[name])
        shapes = declared[name].shape or (), inputs[name].shape or (), value.shape or ()
        return list(zip(*shapes)) if len(set(map(len, shapes))) == 1 else []

    named = {name: axes(name) for name in inputs if name in declared}
    moves: dict[tuple[Dim, Dim], Dim] = {
        (symbol, old): new
        for symbol, old, new in itertools.chain(*named.values())
        if isinstance(symbol, str) and old != new
    }
    tied = dict(change)
    for name, sizes in named.items():
        shape = [moves.get((symbol, old), new) if old == new else new for symbol, old, new in sizes]
        if shape != [new for _, _, new in sizes]:
            tied[name] = Value(change.get(name, inputs[name]).dtype, shape)
    return {name: tied[name] for name in inputs if name in tied}


def _advice(change: Specs, declared: Specs) -> str:
    advice = "passes with " + spelled(change, " and ")
    if fixed := [
        name for name, value in change.items() if name in declared and overrides(declared[name], value)
    ]:
        is_fixed = all(isinstance(size, int) for size in declared[fixed[0]].shape or ())
        as_declared = f"`{fixed[0]}` as {'a fixed ' * is_fixed}{declared[fixed[0]]}"
        advice += f", but the model declares {as_declared} and must be exported again"
    return advice


def _candidates(fault: Diagnostic, inputs: Specs, declared: Specs) -> Iterator[Specs]:
    """Likeliest first: what the model declares, another layout, what the clash implies, then nearby sizes."""
    suspects: list[tuple[str, list[int], object, list[object]]] = []
    # Later inputs, such as masks, are made to fit the first.
    for name, origin in itertools.product(reversed(list(inputs)), fault.origins):
        steps = [step for step in origin.steps if step.op == "input" and step.name == name]
        if steps and inputs[name].kind == "tensor":
            named = {step.index for step in steps if step.facet == "axis"}
            axes = [axis for axis in range(len(inputs[name].shape or ())) if axis in named]
            # A size that moves with this one implies nothing about it.
            apart = [
                o.size
                for o in fault.origins
                if o is not origin and not (set(steps) & set(o.steps) and _starts_at_input(o.steps))
            ]
            others: list[object] = list(apart)
            if len(numbers := [size for size in apart if isinstance(size, int)]) > 1:
                others += [math.prod(numbers), sum(numbers)]  # a reshape's target, or a split's parts
            suspects.append((name, axes, origin.size, others))
            if fault.code == "shape.broadcast" and axes == [0]:
                yield from _aligned(fault, name, inputs[name])
            if origin.facet == "dtype":
                yield from ({name: Value(str(dtype), inputs[name].shape)} for dtype in others if dtype)
            elif origin.facet == "rank" and (shape := inputs[name].shape) is not None:
                batched = (1, *shape), (1, *shape[-1:], *shape[:-1]), (*shape[:1], 1, *shape[1:])
                squeezed = [shape[:axis] + shape[axis + 1 :] for axis, n in enumerate(shape) if n == 1]
                yield from ({name: Value(inputs[name].dtype, new)} for new in (*batched, *squeezed))
    for later, earlier in itertools.combinations(dict.fromkeys(name for name, *_ in suspects), 2):
        shape, model = inputs[later].shape or (), inputs[earlier].shape or ()
        if len(shape) == len(model) and sum(map(operator.ne, shape, model)) == 1:
            yield {later: Value(inputs[later].dtype, model)}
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
                alike = [axis for axis, n in enumerate(shape) if n == size]  # as in a square mask
                yield from _resized(inputs, name, dict.fromkeys(alike, other) if axes else {})
        if name in declared and len(fixed := declared[name].shape or ()) == len(shape):
            yield {name: Value(value.dtype, [a if isinstance(a, int) else b for a, b in zip(fixed, shape)])}
    for name, axes, _, _ in suspects:
        shape = inputs[name].shape or ()
        if axes and len(shape) > 2:
            yield {name: Value(inputs[name].dtype, (shape[0], shape[-1], *shape[1:-1]))}
            yield {name: Value(inputs[name].dtype, (shape[0], *shape[2:], shape[1]))}
    yield from _nearby(inputs, [(name, axes) for name, axes, _, _ in suspects if axes])


def _aligned(fault: Diagnostic, name: str, value: Value) -> Iterator[Specs]:
    """A mask without the 1s after its batch, which broadcasting then lines up with another axis."""
    shape = value.shape or ()
    for operand in fault.operands:
        other = (operand.value and operand.value.shape) or ()
        if len(other) > len(shape) > 1 and other[0] == shape[0]:
            yield {name: Value(value.dtype, (shape[0], *[1] * (len(other) - len(shape)), *shape[1:]))}


def _starts_at_input(steps: Sequence[Any]) -> bool:
    """Whether a size is an input's at heart. A table that is sliced to an input's length is not."""
    step = steps[0]
    while step.sources:
        step = steps[step.sources[0]]
    return bool(step.op == "input")


def _scaled(inputs: Specs, name: str, axes: Sequence[int], ratio: float) -> Iterator[Specs]:
    """The last few of the axes scaled alike, so that their product changes by `ratio`."""
    shape = inputs[name].shape or ()
    for count in sorted(range(1, len(axes) + 1), key=lambda count: count != 2):  # An area comes first.
        if count > 1 and axes[-count] == 0:  # The batch doesn't grow with an image.
            continue
        sizes = {
            axis: round(size * ratio ** (1 / count))
            for axis in axes[-count:]
            if isinstance(size := shape[axis], int)
        }
        if count > 1 and len(set(sizes.values())) == 1:  # Borders and rounding make a root only an estimate.
            estimate = max(*sizes.values(), 1)
            for usual in sorted(_IMAGE_SIZES, key=lambda n: abs(math.log(n / estimate)))[:2]:
                yield from _resized(inputs, name, dict.fromkeys(sizes, usual))
        if count > 1:
            yield from _resized(inputs, name, {axis: round(n / 8) * 8 for axis, n in sizes.items()})
        yield from _resized(inputs, name, sizes)
    if len(shape) > 3 and axes and axes[-1] >= 2:  # A fault on the height hides the same fault on the width.
        sides = {axis: size for axis, size in enumerate(shape) if axis >= 2 and isinstance(size, int)}
        yield from _resized(inputs, name, {axis: round(size * ratio) for axis, size in sides.items()})


def _nearby(inputs: Specs, suspects: Sequence[tuple[str, list[int]]]) -> Iterator[Specs]:
    """Sizes rounded to a multiple, moved by a little or doubled, the smallest change first."""
    options = []
    for name, axes in suspects:
        shape = inputs[name].shape or ()
        groups = [
            [axes[-1]],
            [axis for axis in axes if axis],
            list(range(2, len(shape))) if axes[-1] >= 2 else [],
        ]
        for group in groups:
            sizes = {axis: size for axis in group if isinstance(size := shape[axis], int)}
            moves = [{a: n + -n % k for a, n in sizes.items()} for k in _MULTIPLES]
            moves += [{a: n - n % k for a, n in sizes.items()} for k in _MULTIPLES]
            moves += [{a: n + step for a, n in sizes.items()} for step in (1, -1, 2, -2)]
            moves += [{a: n * k for a, n in sizes.items()} for k in (2, 4, 8)]  # too small for a window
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
