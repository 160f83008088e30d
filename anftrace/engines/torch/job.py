"""An opened target: its inputs, the fake run, and what the run's end means."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from anftrace import Collector, Diagnostic, InputError, Tracer, Value
from anftrace._support.words import listed
from anftrace.checking import Inputs, Job, Run
from anftrace.engines.torch import layer_help, private
from anftrace.engines.torch.fakes import exported
from anftrace.engines.torch.fakes.faking import FakeRecorder, is_beyond
from anftrace.engines.torch.fakes.measuring import MeasuringRecorder
from anftrace.engines.torch.fakes.recording import Failure, Recording, report_failure
from anftrace.engines.torch.following.adapter import TorchAdapter, positional_names
from anftrace.engines.torch.ir.graph import Call
from anftrace.engines.torch.ir.route import Route
from anftrace.engines.torch.named.accepting import conclude
from anftrace.engines.torch.named.exploring import Exploration
from anftrace.engines.torch.named.naming import NamingRecorder
from anftrace.engines.torch.targets import modules_of
from anftrace.shapes import Expression, read_names

_LONGEST_TRY = 20  # times the operators of a run with named sizes; a loop over a size has no end of them
_DTYPES = {
    Value(str(dtype).removeprefix("torch.")).dtype: dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}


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
        self._most_nodes: int | None = None

    def bind(self, inputs: Inputs = None, dims: Mapping[str, int] | None = None) -> dict[str, Value]:
        if self.is_program:
            self._defaults = (exported.declared_inputs if dims else exported.example_inputs)(self.target)
        return {name: self._typed(name, value) for name, value in super().bind(inputs, dims).items()}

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
        has_names = any(not isinstance(dim, int) for _, dim in _axes(*inputs.values()))
        recorder, results, _ = (self._with_names if has_names else self._with_numbers)(inputs, collector)
        adapter, root = TorchAdapter(flat=recorder.recent), recorder.root
        # A module's root has no name, and only calls the module.
        top = root if root.name else next((call for node in root.nodes for call in node.callees), root)
        names = ["output"] if len(results) == 1 else [f"output{index}" for index in range(len(results))]
        return Run(Tracer(adapter, name="torch"), dict(zip(names, map(adapter.reference, results))), top)

    def passes(self, inputs: Mapping[str, Value]) -> bool | None:
        if any(not isinstance(dim, int) for _, dim in _axes(*inputs.values())):
            return super().passes(inputs)
        failure = self._record(inputs, lambda root: FakeRecorder(root, self._most_nodes)).failure
        return None if failure and is_beyond(failure.error) else not failure

    def suggest_edit(self, fault: Diagnostic, inputs: Mapping[str, Value]) -> str | None:
        return layer_help.suggest_edit(fault, modules_of(self.target), lambda: self.passes(inputs))

    def _with_numbers(self, inputs: Mapping[str, Value], collector: Collector) -> Recording:
        recording = self._record(inputs)
        if (failure := recording.failure) and not self.is_program and not is_beyond(failure.error):
            again = self._record(inputs, MeasuringRecorder)
            recording = again if again.failure and again.failure.essence == failure.essence else recording
        if recording.failure:
            report_failure(collector, recording.failure)
        return recording

    def _with_names(self, inputs: Mapping[str, Value], collector: Collector) -> Recording:
        named = [(axis, dim) for axis, dim in _axes(*inputs.values()) if isinstance(dim, str)]
        sizes = read_names(dim for _, dim in named)
        is_inner: dict[str, bool] = {}
        for axis, dim in named:
            for name in sorted(size.names) if isinstance(size := sizes[dim], Expression) else ():
                is_inner[name] = is_inner.get(name, False) or axis > 0

        def run(route: Route) -> Recording:
            with route.taken():
                return self._record(inputs, lambda root: NamingRecorder(root, route, sizes))

        def fails(point: Mapping[str, int]) -> bool:
            numbers = {name: Route(point).filled(value, sizes) for name, value in inputs.items()}
            return self.passes(numbers) is False

        exploration = Exploration(run, fails, is_inner)
        if longest := [len(visit.steps) for visit in exploration.visits if not visit.recording.failure]:
            self._most_nodes = _LONGEST_TRY * max(*longest, 100)
        return conclude(exploration, collector)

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

    def _typed(self, name: str, value: Value) -> Value:
        if value.kind == "tuple":
            return Value.tuple_of(*(self._typed(name, item) for item in value.items))
        if value.shape is None:
            raise InputError(f"PyTorch needs the rank of `{name}`; give --input with a shape such as [B,3]")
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

    def _record(
        self, specs: Mapping[str, Value], kind: Callable[[Call], FakeRecorder] = FakeRecorder
    ) -> Recording:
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


def _axes(*values: Value) -> Iterator[tuple[int, object]]:
    """Each axis of these tensors and tuples, with its size."""
    for value in values:
        yield from enumerate(value.shape or ())
        yield from _axes(*value.items)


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
    dtype = _DTYPES[spec.dtype]
    requires_grad = getattr(example, "requires_grad", False) and dtype.is_floating_point
    try:
        return recorder.input(name, spec, dtype, requires_grad)
    except RuntimeError as error:
        raise InputError(f"input `{name}` can't be {spec}: {error}") from None
