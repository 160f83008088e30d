"""An opened TFLite model, which each run has LiteRT prepare anew."""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from anftrace import Collector, InputError, Value
from anftrace._support.files import Path
from anftrace._support.words import listed
from anftrace.checking import Job, Run
from anftrace.engines.tflite import litert, open_sizes, structure, xnnpack
from anftrace.engines.tflite.graph import Graph, Shapes, Tensor
from anftrace.engines.tflite.model import Model, load
from anftrace.engines.tflite.survey import MOST_ROUNDS, Survey
from anftrace.engines.tflite.verdicts import Walk

_LARGEST_SIZE = 2**31 - 1


@contextlib.contextmanager
def open_job(target: Path | bytes) -> Iterator[TfliteJob]:
    with contextlib.ExitStack() as cleanup:
        if isinstance(target, bytes | bytearray):
            path = os.path.join(cleanup.enter_context(tempfile.TemporaryDirectory()), "model.tflite")
            with open(path, "wb") as file:
                file.write(target)
            model = load(path, "the model")
        else:
            model = load(target, os.fspath(target))
        yield cleanup.enter_context(TfliteJob(model))


class TfliteJob(Job):
    def __init__(self, model: Model) -> None:
        self.model, self._child = model, litert.new_child(model)
        self._tensors = [tensor for entry in model.entries for tensor in entry.inputs]
        self.declared = {tensor.name: tensor.declared for tensor in self._tensors}

    def match(self, specs: Sequence[tuple[str | None, Any]]) -> dict[str, Value]:
        values = super().match([(name and self._tensor_name(name), spec) for name, spec in specs])
        for name, value in values.items():
            declared = self.declared[name]
            is_too_large = any(isinstance(size, int) and size > _LARGEST_SIZE for size in value.shape or ())
            if value != declared and (value.kind != "tensor" or is_too_large):
                raise InputError(f"input `{name}` can't be {value}: LiteRT takes tensors, with 32-bit sizes")
            if value.kind == "tensor" and value.shape is None:
                values[name] = Value(value.dtype, declared.shape)
        return values

    def run(self, inputs: Mapping[str, Value], collector: Collector) -> Run | None:
        self._child.allow()
        values = self._by_tensor(inputs)
        if not structure.is_sound(self.model, values, collector):
            return None
        runs, made_up = [], {}
        for entry in self.model.entries:
            given = {tensor: values[tensor] for tensor in entry.inputs}
            survey = open_sizes.survey_with_sizes(given, functools.partial(self._survey, entry))
            for tensor, shape in survey.session.inputs.items():
                if (tried := Value(tensor.declared.dtype, shape)) != given[tensor]:
                    made_up[tensor.name] = tried
            walk = Walk(survey, xnnpack.delegate(survey), collector)
            walk.run(are_sizes_made_up=open_sizes.is_more_than_batch_open(given))
            outputs = {tensor.name: walk.top.ref(tensor) for tensor in entry.outputs}
            runs.append(Run(walk.tracer, outputs, entry, walk.top))
        return replace(runs[0], made_up=made_up, others=runs[1:]) if runs else None

    def passes(self, inputs: Mapping[str, Value]) -> bool:
        values = self._by_tensor(inputs)
        if any(value.dtype != tensor.declared.dtype for tensor, value in values.items()):
            return False
        shapes = open_sizes.fill(values)
        surveys = (self._survey(entry, shapes, rounds=3) for entry in self.model.entries)
        return not any(survey.findings or survey.shrinks_to_nothing for survey in surveys)

    def allow(self, seconds: float) -> None:
        self._child.allow(seconds)

    def close(self) -> None:
        self._child.close()

    def _tensor_name(self, name: str) -> str:
        """An input may also go by its name in a signature."""
        aliases = self.model.aliases
        if name in self.declared or name not in aliases:
            return name
        if len(set(aliases[name])) > 1:
            choices = listed(alias for alias in aliases if alias.endswith(f".{name}"))
            raise InputError(f"several signatures have an input `{name}`; name one of {choices}")
        return aliases[name][0].name

    def _by_tensor(self, inputs: Mapping[str, Value]) -> dict[Tensor, Value]:
        """Signatures may use one name for different tensors. Unless it is given, each keeps its own type."""
        untouched = {name for name, value in inputs.items() if value == self.declared[name]}
        return {t: t.declared if t.name in untouched else inputs[t.name] for t in self._tensors}

    def _survey(self, entry: Graph, shapes: Shapes, rounds: int = MOST_ROUNDS) -> Survey:
        return Survey(
            litert.Session(self.model, entry, {t: shapes[t] for t in entry.inputs}, self._child), rounds
        )
