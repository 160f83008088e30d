"""From a target and input specs to a report."""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Iterator, Mapping

import anftrace
from anftrace import Collector, InputError, Report, Value
from anftrace._support.child import Child
from anftrace._support.files import Path
from anftrace.checking.help import SECONDS_FOR_HELP, with_checked_help
from anftrace.checking.inputs import (
    Inputs,
    bind_specs,
    fill_symbols,
    listed,
    note_if_overridden,
    note_made_up,
    read_specs,
)
from anftrace.checking.reports import with_faults
from anftrace.engines.tflite import litert, open_sizes, structure, xnnpack
from anftrace.engines.tflite.graph import Graph, Shapes, Tensor
from anftrace.engines.tflite.model import Model, load
from anftrace.engines.tflite.survey import MOST_ROUNDS, Survey
from anftrace.engines.tflite.verdicts import Walk

_LARGEST_SIZE = 2**31 - 1


def check(target: Path | bytes, inputs: Inputs, dims: Mapping[str, int] | None) -> Report:
    with _job(target, inputs, dims) as job:
        started = time.process_time()
        if not job.walks():
            return job.collector.report()
        cost = time.process_time() - started
        job.child.hurry(SECONDS_FOR_HELP)
        declared = {tensor.name: tensor.declared for tensor in job.inputs}
        return with_checked_help(job.collector.report(), job.tried, job.passes, cost=cost, declared=declared)


def snapshot(
    target: Path | bytes, inputs: Inputs, around: str | None, dims: Mapping[str, int] | None
) -> Report:
    with _job(target, inputs, dims) as job:
        walks = job.walks()
    for walk in walks:  # Of several signatures, the first that has the name.
        outputs = [walk.top.ref(tensor) for tensor in walk.top.graph.outputs]
        try:
            drawn = anftrace.snapshot(walk.tracer, outputs, walk.top, around=around, evaluator=walk.top.graph)
        except InputError:
            if walk is walks[-1]:
                raise
        else:
            return with_faults(drawn, job.collector.report())
    return job.collector.report()


@contextlib.contextmanager
def _job(target: Path | bytes, inputs: Inputs, dims: Mapping[str, int] | None) -> Iterator[_Job]:
    with contextlib.ExitStack() as cleanup:
        if isinstance(target, bytes | bytearray):
            path = os.path.join(cleanup.enter_context(tempfile.TemporaryDirectory()), "model.tflite")
            with open(path, "wb") as file:
                file.write(target)
            model = load(path, "the model")
        else:
            model = load(target, os.fspath(target))
        yield _Job(model, inputs, dims, cleanup.enter_context(contextlib.closing(litert.new_child(model))))


class _Job:
    def __init__(self, model: Model, inputs: Inputs, dims: Mapping[str, int] | None, child: Child) -> None:
        self.model, self.child, self.collector = model, child, Collector()
        tensors = [tensor for entry in model.entries for tensor in entry.inputs]
        aliases = {alias: found[0].name for alias, found in model.aliases.items() if len(set(found)) == 1}
        for name, _ in read_specs(inputs):
            if name in model.aliases.keys() - aliases.keys() - {tensor.name for tensor in tensors}:
                choices = listed(alias for alias in aliases if alias.endswith(f".{name}"))
                raise InputError(f"several signatures have an input `{name}`; name one of {choices}")
        given = fill_symbols(bind_specs(inputs, list(dict.fromkeys(t.name for t in tensors)), aliases), dims)
        self.inputs = {tensor: _completed(tensor, given.get(tensor.name)) for tensor in tensors}
        self.tried: dict[str, Value] = {}

    def walks(self) -> list[Walk]:
        if not structure.is_sound(self.model, self.inputs, self.collector):
            return []
        walks = []
        for entry in self.model.entries:
            inputs = {tensor: self.inputs[tensor] for tensor in entry.inputs}
            survey = open_sizes.survey_with_sizes(inputs, functools.partial(self._survey, entry))
            shapes = survey.session.inputs
            self.tried |= {tensor.name: Value(tensor.declared.dtype, shapes[tensor]) for tensor in shapes}
            walks.append(Walk(survey, xnnpack.delegate(survey), self.collector))
            walks[-1].run(are_sizes_made_up=open_sizes.is_more_than_batch_open(inputs))
        for tensor, value in self.inputs.items():
            note_if_overridden(self.collector, tensor.name, tensor.declared, value)
        if opened := [t.name for t, value in self.inputs.items() if value != self.tried[t.name]]:
            note_made_up(self.collector, {name: self.tried[name] for name in opened})
        return walks

    def passes(self, inputs: Mapping[str, Value]) -> bool:
        if any(inputs[tensor.name].dtype != tensor.declared.dtype for tensor in self.inputs):
            return False
        shapes = open_sizes.fill({tensor: inputs[tensor.name] for tensor in self.inputs})
        surveys = (self._survey(entry, shapes, rounds=3) for entry in self.model.entries)
        return not any(survey.findings or survey.shrinks_to_nothing for survey in surveys)

    def _survey(self, entry: Graph, shapes: Shapes, rounds: int = MOST_ROUNDS) -> Survey:
        return Survey(
            litert.Session(self.model, entry, {t: shapes[t] for t in entry.inputs}, self.child), rounds
        )


def _completed(tensor: Tensor, given: Value | None) -> Value:
    if given is None:
        return tensor.declared
    if given.kind != "tensor" or any(isinstance(n, int) and n > _LARGEST_SIZE for n in given.shape or ()):
        raise InputError(f"input `{tensor.name}` can't be {given}: LiteRT takes tensors, with 32-bit sizes")
    shape = tensor.declared.shape if given.shape is None else given.shape
    return Value(tensor.declared.dtype if given.dtype == "?" else given.dtype, shape)
