"""A run's outputs: their types as the conditions leave them, and axes that only pretend to be dynamic."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace

from anftrace import Collector, Value
from anftrace.checking.accepts.wording import joined
from anftrace.checking.naming import free_names, with_dims
from anftrace.checking.protocol import Job, Run
from anftrace.info.value import Dim, SizeText
from anftrace.report.whole import WholeGraph
from anftrace.shapes import Conditions, Expression, holds
from anftrace.shapes.claims import compared
from anftrace.shapes.conditions import simplified
from anftrace.shapes.expressions import names_in

_DIVISORS = (1, 2, 4, 8, 16, 32)
_MOST_SIMPLIFIED = 300  # different sizes; each takes a few questions to the solver


def output_types(run: Run, conditions: Conditions, names: Sequence[str]) -> dict[str, Value | None]:
    plain = _Plainer(conditions, names)
    return {name: plain.value(value) for name, value in run.values().items()}


def with_plain_types(whole: WholeGraph, conditions: Conditions, names: Sequence[str]) -> WholeGraph:
    if not conditions.found:
        return whole
    plain = _Plainer(conditions, names)
    members = (
        replace(
            member,
            node=replace(member.node, value=plain.value(member.node.value)),
            results=tuple(replace(result, value=plain.value(result.value)) for result in member.results),
        )
        for member in whole.members
    )
    links = (replace(link, size=plain.size(link.size)) for link in whole.links)
    return replace(whole, members=tuple(members), links=tuple(links))


class _Plainer:
    """Where `height` must be a multiple of 4, `4*(height//4)` is `height`, and half of that `height//2`."""

    def __init__(self, conditions: Conditions, names: Sequence[str]) -> None:
        self._conditions, self._names = conditions, names
        self._sizes: dict[str, Dim] = {}

    def value(self, value: Value | None) -> Value | None:
        if not (value and self._conditions.found):
            return value
        return with_dims({"": value}, lambda _name, _axis, dim: self.size(dim))[""]

    def size(self, dim: Dim) -> Dim:
        if not isinstance(dim, SizeText) or dim in self._names:
            return dim
        if dim not in self._sizes and len(self._sizes) < _MOST_SIMPLIFIED:
            with self._conditions:
                size = simplified(Expression.named(dim))
                shorter = (
                    Expression.named(name) // by for by in _DIVISORS for name in sorted(names_in(size))
                )
                equal = (
                    o for o in shorter if len(str(o)) < len(str(size)) and holds(compared(size, "==", o))
                )
                size = next(equal, size)
            self._sizes[dim] = size if isinstance(size, int) else SizeText.of(size)
        return self._sizes.get(dim, dim)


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
        # Where every input is fixed, that is the whole reason, and no origin need be followed.
        blame = [(ref, axis) for axis in fixed] if free_names(job.declared) else []
        with run.tracer.enter_evaluator(run.evaluator, run.ctx), run.tracer.enter_node(ref.node, ref.ctx):
            collector.add(message, severity="warning", code="size.fixed", blame=blame, help=help)
