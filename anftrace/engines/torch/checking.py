"""Checking a target: its inputs, the fake run, and what the run's end means."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

import anftrace
from anftrace import Collector, Frame, InputError, Report, Tracer, Value, resume
from anftrace.checking.help import with_checked_help
from anftrace.checking.inputs import (
    Inputs,
    as_value,
    fill_symbols,
    listed,
    note_if_overridden,
    read_specs,
)
from anftrace.checking.reports import with_faults
from anftrace.engines.torch import exported, private, rules
from anftrace.engines.torch.adapter import TorchAdapter, positional_names
from anftrace.engines.torch.faking import FakeRecorder, is_beyond
from anftrace.engines.torch.graph import Call, Wire
from anftrace.engines.torch.measuring import MeasuringRecorder
from anftrace.engines.torch.targets import modules_of, opened
from anftrace.shapes import Clash

_DTYPES = {
    Value(str(dtype).removeprefix("torch.")).dtype: dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}


class Failure(NamedTuple):
    error: Exception  # as it escaped
    cause: BaseException  # as the node raised it
    frame: Frame

    @property
    def essence(self) -> object:
        return type(self.cause), self.frame.obj.sites, self.frame.obj.call.path, str(self.clash)

    @property
    def clash(self) -> Clash:
        return rules.explain(self.frame.obj, self.cause)


class Run(NamedTuple):
    recorder: FakeRecorder
    results: list[Wire]
    failure: Failure | None = None


class Job:
    """A target, and its inputs by name: a `Value` for each tensor, anything else as it was given."""

    def __init__(self, target: Any, inputs: Inputs, dims: Mapping[str, int] | None) -> None:
        self.target = target
        self.is_program = isinstance(target, torch.export.ExportedProgram)
        self.declared = exported.declared_inputs(target) if self.is_program else {}
        original = getattr(target, private.COMPILED, target)
        self.function = (
            None if self.is_program else original.forward if isinstance(original, nn.Module) else original
        )
        names = list(self.declared) or positional_names(self.function)
        self.given, self.positional = _named(inputs, names)
        self._check_names(names)
        if self.is_program:
            defaults = self.declared if dims else exported.example_inputs(target)
            self.given = {name: self.given.get(name, defaults[name]) for name in names}
        tensors = {n: as_value(s, n) for n, s in self.given.items() if isinstance(s, Value | torch.Tensor)}
        self.specs = {
            name: self._concrete(name, value) for name, value in fill_symbols(tensors, dims).items()
        }

    def _check_names(self, names: list[str]) -> None:
        try:
            if self.is_program and (unknown := self.given.keys() - set(names)):
                raise TypeError(f"it has no input `{min(unknown)}`")
            if self.function is not None:
                args, kwargs = self._arguments(self.given)
                inspect.signature(self.function).bind(*args, **kwargs)
        except TypeError as error:
            extra = next((name for name in self.given if name not in self.positional), None)
            problem = f"it has no input `{extra}`" if extra and "missing" in str(error) else error
            raise InputError(
                f"the inputs don't fit the model: {problem}; its inputs are {listed(names)}"
            ) from None
        except ValueError:  # A built-in has no signature.
            pass

    def _concrete(self, name: str, value: Value) -> Value:
        if value.kind == "tuple":
            return Value.tuple_of(*(self._concrete(name, item) for item in value.items))
        if value.shape is None or not all(isinstance(size, int) for size in value.shape):
            raise InputError(
                f"PyTorch needs a number for each size of `{name}`, not {value}; give --input or --dim"
            )
        dtype = getattr(self.declared.get(name), "dtype", "f32") if value.dtype == "?" else value.dtype
        if dtype not in _DTYPES:
            raise InputError(f"PyTorch has no dtype {dtype}")
        return Value(dtype, value.shape)

    def _arguments(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """By position for as long as no name is left out."""
        keywords, args = dict(values), []
        for name in self.positional:
            if name not in keywords:
                break
            args.append(keywords.pop(name))
        return args, keywords

    def run(self, specs: Mapping[str, Value], recording: type[FakeRecorder] = FakeRecorder) -> Run:
        is_module = isinstance(self.target, nn.Module)
        name = "" if is_module else getattr(self.target, "__name__", "program" if self.is_program else "call")
        root = Call(name, None, self.function, None, sys._getframe())
        recorder = recording(root)
        for path, module in modules_of(self.target):
            recorder.adopt(module, path)
        recorder.saved.save_object(self.target)
        values = {key: self._input(recorder, key, specs.get(key, given)) for key, given in self.given.items()}
        args, kwargs = self._arguments(values)
        root.node.kwargs = {key: recorder.abstract(value) for key, value in values.items()}
        with recorder.faking(), recorder.frame_for(root):
            try:
                if self.is_program:
                    result = exported.run(self.target, recorder, values)
                else:
                    with recorder.following():
                        result = self.target(*args, **kwargs)
            except Exception as error:
                recorder.note_raise(error)
                assert recorder.failure is not None
                return Run(recorder, [], Failure(error, *recorder.failure))
            finally:
                recorder.failure = root.base = None
        leaves = private.tree_flatten(result)[0]
        return Run(recorder, [recorder.wire(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)])

    def report(self, collector: Collector) -> Run:
        run = self.run(self.specs)
        if (failure := run.failure) and not self.is_program and not is_beyond(failure.error):
            again = self.run(self.specs, MeasuringRecorder)
            run = again if again.failure and again.failure.essence == failure.essence else run
        if run.failure:
            _report(collector, run.failure)
        return run

    def _input(self, recorder: FakeRecorder, name: str, spec: Any) -> Any:
        if isinstance(spec, Value) and spec.kind == "tuple":
            return tuple(self._input(recorder, f"{name}[{i}]", item) for i, item in enumerate(spec.items))
        if isinstance(spec, Value):
            return _fake_input(recorder, name, spec, self.given.get(name))

        def faked(path: Any, leaf: Any) -> Any:
            label = name + private.keystr(path)
            if isinstance(leaf, torch.Tensor):
                return _fake_input(recorder, label, as_value(leaf, label), leaf)
            recorder.saved.save_object(leaf)
            for key, held in getattr(leaf, "__dict__", {}).items():  # a batch that is an object
                if isinstance(held, torch.Tensor):
                    recorder.introduce(held, "input", f"{label}.{key}")
            return leaf

        return private.tree_map_with_path(faked, spec)


def _named(inputs: Inputs, names: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The inputs by name, and the names in order of position. Those that `*args` takes are numbered."""
    specs = read_specs(inputs)
    given = {name: spec for name, spec in specs if name}
    unnamed = [spec for name, spec in specs if not name]
    free = [name for name in names if name not in given]
    extra = [f"arg{len(names) + i}" for i in range(len(unnamed) - len(free))]
    return given | dict(zip(free + extra, unnamed)), names + extra


def _fake_input(recorder: FakeRecorder, name: str, spec: Value, example: object) -> torch.Tensor:
    shape = [int(size or 0) for size in spec.shape or ()]
    dtype = _DTYPES[spec.dtype]
    requires_grad = getattr(example, "requires_grad", False) and dtype.is_floating_point
    try:
        tensor = recorder.fake(shape, dtype, None, requires_grad)
    except RuntimeError as error:
        raise InputError(f"input `{name}` can't be {spec}: {error}") from None
    recorder.introduce(tensor, "input", name)
    return tensor


def _report(collector: Collector, failure: Failure) -> None:
    error, cause, frame = failure
    with resume(frame):
        if not is_beyond(error):
            clash = failure.clash
            collector.add(str(clash), code=clash.code, blame=clash.blame)
        elif isinstance(cause, private.DEPENDS_ON_DATA):
            message = "what happens here depends on the data, so the rest was not checked"
            collector.add(message, severity="note", code="undecided.data", help=_TRACE_IT)
        else:
            message = f"fake tensors can't do this, so the rest was not checked: {rules.first_line(cause)}"
            collector.add(message, severity="note", code="undecided.fake", help=_TRACE_IT)


_TRACE_IT = "run it on real data inside `anftrace.engines.torch.trace()`"


def check(target: object, inputs: Inputs, dims: Mapping[str, int] | None) -> Report:
    with opened(target) as model:
        job, collector = Job(model, inputs, dims), Collector()
        job.report(collector)
        declared = {name: value for name, value in job.declared.items() if isinstance(value, Value)}
        for name, value in job.specs.items():
            if name in declared:
                note_if_overridden(collector, name, declared[name], value)
        # The first run also warms PyTorch up, so its time says little of the next one's.
        return with_checked_help(
            collector.report(),
            job.specs,
            lambda specs: not job.run(specs).failure,
            cost=0,
            declared=declared,
        )


def snapshot(target: object, inputs: Inputs, around: str | None, dims: Mapping[str, int] | None) -> Report:
    with opened(target) as model:
        job, collector = Job(model, inputs, dims), Collector()
        recorder, results, _ = job.report(collector)
        adapter, root = TorchAdapter(flat=recorder.recent), recorder.root
        top = root if root.name else root.nodes[0].callees[0]
        outputs = [adapter.reference(wire) for wire in results]
        drawn = anftrace.snapshot(Tracer(adapter, name="torch"), outputs, around=around, evaluator=top)
        return with_faults(drawn, collector.report())
