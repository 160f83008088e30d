"""An opened target: its inputs, the fake run, and what the run's end means."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from anftrace import Collector, Frame, InputError, Tracer, Value, resume
from anftrace._support.words import listed
from anftrace.checking import Inputs, Job, Run
from anftrace.engines.torch import exported, private, rules
from anftrace.engines.torch.adapter import TorchAdapter, positional_names
from anftrace.engines.torch.faking import FakeRecorder, is_beyond
from anftrace.engines.torch.graph import Call, Wire
from anftrace.engines.torch.measuring import MeasuringRecorder
from anftrace.engines.torch.targets import modules_of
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


class Recording(NamedTuple):
    recorder: FakeRecorder
    results: list[Wire]
    failure: Failure | None = None


class TorchJob(Job):
    """Its inputs are the tensors alone. Any other argument is kept from `bind`, as it was given."""

    warms_up = True

    def __init__(self, target: Any) -> None:
        self.target = target
        self.is_program = isinstance(target, torch.export.ExportedProgram)
        # What stands in for a program's argument that isn't given.
        self._defaults = exported.declared_inputs(target) if self.is_program else {}
        self.declared = {name: value for name, value in self._defaults.items() if isinstance(value, Value)}
        original = getattr(target, private.COMPILED, target)
        self.function = (
            None if self.is_program else original.forward if isinstance(original, nn.Module) else original
        )
        self.given: dict[str, Any] = {}
        self.positional: list[str] = []

    def bind(self, inputs: Inputs = None, dims: Mapping[str, int] | None = None) -> dict[str, Value]:
        if self.is_program:
            self._defaults = (exported.declared_inputs if dims else exported.example_inputs)(self.target)
        return {name: self._concrete(name, value) for name, value in super().bind(inputs, dims).items()}

    def match(self, specs: Sequence[tuple[str | None, Any]]) -> dict[str, Value]:
        names = list(self._defaults) or positional_names(self.function)
        self.given, self.positional = _named(specs, names)
        self._check_names(names)
        if self.is_program:
            self.given = {name: self.given.get(name, self._defaults[name]) for name in names}
        return {
            name: spec if isinstance(spec, Value) else _value_of(spec)
            for name, spec in self.given.items()
            if isinstance(spec, Value | torch.Tensor)
        }

    def run(self, inputs: Mapping[str, Value], collector: Collector) -> Run:
        recording = self._record(inputs)
        if (failure := recording.failure) and not self.is_program and not is_beyond(failure.error):
            again = self._record(inputs, MeasuringRecorder)
            recording = again if again.failure and again.failure.essence == failure.essence else recording
        recorder, results, failure = recording
        if failure:
            _report(collector, failure)
        adapter, root = TorchAdapter(flat=recorder.recent), recorder.root
        # A module's root has no name, and only calls the module.
        top = root if root.name else next((call for node in root.nodes for call in node.callees), root)
        names = ["output"] if len(results) == 1 else [f"output{index}" for index in range(len(results))]
        return Run(Tracer(adapter, name="torch"), dict(zip(names, map(adapter.reference, results))), top)

    def passes(self, inputs: Mapping[str, Value]) -> bool:
        return not self._record(inputs).failure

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

    def _record(self, specs: Mapping[str, Value], kind: type[FakeRecorder] = FakeRecorder) -> Recording:
        is_module = isinstance(self.target, nn.Module)
        name = "" if is_module else getattr(self.target, "__name__", "program" if self.is_program else "call")
        root = Call(name, None, self.function, None, sys._getframe())
        recorder = kind(root)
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
                return Recording(recorder, [], Failure(error, *recorder.failure))
            finally:
                recorder.failure = root.base = None
        leaves = private.tree_flatten(result)[0]
        return Recording(recorder, [recorder.wire(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)])

    def _input(self, recorder: FakeRecorder, name: str, spec: Any) -> Any:
        if isinstance(spec, Value) and spec.kind == "tuple":
            return tuple(self._input(recorder, f"{name}[{i}]", item) for i, item in enumerate(spec.items))
        if isinstance(spec, Value):
            return _fake_input(recorder, name, spec, self.given.get(name))

        def faked(path: Any, leaf: Any) -> Any:
            label = name + private.keystr(path)
            if isinstance(leaf, torch.Tensor):
                return _fake_input(recorder, label, _value_of(leaf), leaf)
            recorder.saved.save_object(leaf)
            for key, held in getattr(leaf, "__dict__", {}).items():  # a batch that is an object
                if isinstance(held, torch.Tensor):
                    recorder.introduce(held, "input", f"{label}.{key}")
            return leaf

        return private.tree_map_with_path(faked, spec)


def _value_of(tensor: torch.Tensor) -> Value:
    return Value(str(tensor.dtype).removeprefix("torch."), tensor.shape)


def _named(specs: Sequence[tuple[str | None, Any]], names: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The inputs by name, and the names in order of position. Those that `*args` takes are numbered."""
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
