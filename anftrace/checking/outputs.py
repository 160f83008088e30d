"""A run's outputs: their types as the conditions leave them, and axes that only pretend to be dynamic."""

from __future__ import annotations

from collections.abc import Container, Sequence

from anftrace import Collector, Value
from anftrace.checking.accepts.wording import joined
from anftrace.checking.naming import with_dims
from anftrace.checking.protocol import Job, Run
from anftrace.info.value import Dim
from anftrace.shapes import Conditions, Expression, holds
from anftrace.shapes.claims import compared
from anftrace.shapes.conditions import simplified


def output_types(run: Run, conditions: Conditions, names: Sequence[str]) -> dict[str, Value | None]:
    """Where `height` must be even, `2*(height//2)` is shown as `height`."""

    def plainest(_output: str, _axis: int, dim: Dim) -> Dim | Expression:
        if not isinstance(dim, str) or dim in names:
            return dim
        size = simplified(Expression.named(dim))
        return next((name for name in names if holds(compared(size, "==", Expression.named(name)))), size)

    values = run.values()
    if not conditions.found:
        return values
    with conditions:
        return values | with_dims({name: value for name, value in values.items() if value}, plainest)


def warn_of_constant_axes(job: Job, run: Run, pinned: Container[str], collector: Collector) -> None:
    """`pinned` are the names that already have a warning, which covers the outputs too."""
    told: set[str] = set()
    for output, inferred in run.values().items():
        declared = job.declared_outputs.get(output)
        if not (
            declared and declared.shape and inferred and len(inferred.shape or ()) == len(declared.shape)
        ):
            continue
        fixed = {
            axis: (name, size)
            for axis, (name, size) in enumerate(zip(declared.shape, inferred.shape or ()))
            if isinstance(name, str) and isinstance(size, int) and name not in pinned and name not in told
        }
        if not fixed:
            continue
        told.update(name for name, _ in fixed.values())
        axes, names = joined(list(map(str, fixed))), joined([f"`{name}`" for name, _ in fixed.values()])
        sizes = joined([str(size) for _, size in fixed.values()])
        noun, verb, as_fixed = ("axes", "are", "the fixed") if len(fixed) > 1 else ("axis", "is", "a fixed")
        message = f"{noun} {axes} of output `{output}` {verb} declared dynamic, as {names}"
        message += f", but {verb} always {sizes}"
        help = f"{job.export_advice}; or declare the {noun} as {as_fixed} {sizes}"
        ref = run.outputs[output]
        blame = [(ref, axis) for axis in fixed]
        with run.tracer.enter_evaluator(run.evaluator, run.ctx), run.tracer.enter_node(ref.node, ref.ctx):
            collector.add(message, severity="warning", code="size.fixed", blame=blame, help=help)
