"""From a target and input specs to a walk of the model."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Mapping

from onnx import ModelProto

import anftrace
from anftrace import Collector, Report, Value
from anftrace._support.child import Child
from anftrace._support.files import Path
from anftrace.checking.help import SECONDS_FOR_HELP, with_checked_help
from anftrace.checking.inputs import Inputs, bind_specs, fill_symbols, note_if_overridden, overrides
from anftrace.checking.reports import with_faults
from anftrace.engines.onnx.adapter import reference
from anftrace.engines.onnx.file.model import Model, load
from anftrace.engines.onnx.inference.probe import new_child
from anftrace.engines.onnx.ir.graph import Leaf, Scope
from anftrace.engines.onnx.ir.types import from_proto, from_value, to_value
from anftrace.engines.onnx.walking.declarations import Trust
from anftrace.engines.onnx.walking.loading import refused_at_load
from anftrace.engines.onnx.walking.walk import Walk


class Job:
    """A model, and the inputs to infer it with."""

    def __init__(self, model: Model, inputs: Inputs, dims: Mapping[str, int] | None) -> None:
        graph = model.proto.graph
        self.model = model
        self._types = {info.name: from_proto(info.type) for info in graph.input}
        stored = {tensor.name for tensor in graph.initializer} | {
            s.values.name for s in graph.sparse_initializer
        }
        names = [name for name in self._types if name not in stored]
        given = bind_specs(inputs, names, {name: name for name in self._types})
        self.declared = {
            name: to_value(type_) for name, type_ in self._types.items() if name in given or name in names
        }
        values = {name: _completed(given.get(name), declared) for name, declared in self.declared.items()}
        # --dim may name a size that a spec has already replaced.
        filled = fill_symbols(values | {f"\0{name}": value for name, value in self.declared.items()}, dims)
        self.inputs = {name: filled[name] for name in values}

    def walk(
        self,
        inputs: Mapping[str, Value],
        collector: Collector | None,
        child: Child | None = None,
        *,
        keep: bool = True,
    ) -> tuple[Walk, Scope]:
        trust: Trust = "all" if inputs == self.declared else "parameters"
        if any(overrides(self.declared[name], value) for name, value in inputs.items()):
            trust = "dtypes"
        if any(value.dtype != self.declared[name].dtype for name, value in inputs.items()):
            trust = "nothing"
        refused = functools.cache(lambda: refused_at_load(self.model))
        walk = Walk(self.model, collector, trust=trust, refused_at_load=refused, child=child)
        sources = [
            Leaf(
                name,
                "input",
                self._types[name] if value == self.declared[name] else from_value(value),
                self._types[name],
            )
            for name, value in inputs.items()
        ]
        return walk, walk.run(sources, keep=keep)

    def passes(self, inputs: Mapping[str, Value], child: Child) -> bool:
        walk, _ = self.walk(inputs, None, child, keep=False)
        return not walk.errors and not walk.undecided


def check(target: Path | ModelProto, inputs: Inputs, dims: Mapping[str, int] | None) -> Report:
    return check_job(Job(load(target), inputs, dims))


def check_job(job: Job) -> Report:
    with contextlib.closing(new_child()) as child:  # One process serves the check and every try for help.
        return _checked(job, child)


def _checked(job: Job, child: Child) -> Report:
    collector = Collector()
    started = time.process_time()
    job.walk(job.inputs, collector, child, keep=False)
    cost = time.process_time() - started
    for name, value in job.inputs.items():
        note_if_overridden(collector, name, job.declared[name], value)
    child.hurry(SECONDS_FOR_HELP)
    passes = functools.partial(job.passes, child=child)
    return with_checked_help(collector.report(), job.inputs, passes, cost=cost, declared=job.declared)


def snapshot(
    target: Path | ModelProto, inputs: Inputs, around: str | None, dims: Mapping[str, int] | None
) -> Report:
    job = Job(load(target), inputs, dims)
    collector = Collector()
    walk, scope = job.walk(job.inputs, collector)
    outputs = [reference(wire, name) for name in scope.graph.outputs if (wire := scope.find(name))]
    drawn = anftrace.snapshot(walk.tracer, outputs, around=around, evaluator=scope)
    return with_faults(drawn, collector.report())


def _completed(given: Value | None, declared: Value) -> Value:
    if given is None:
        return declared
    return Value(declared.dtype, given.shape) if given.dtype == "?" and declared.kind == "tensor" else given
