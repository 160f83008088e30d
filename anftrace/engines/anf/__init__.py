"""A small abstract interpreter for NumPy-style Python: a reference engine, not a NumPy checker."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Mapping

import anftrace
from anftrace import Collector, InputError, Ref, Report, Value
from anftrace._support.files import Path
from anftrace._support.python_files import parse_python, split_target
from anftrace.checking.help import with_checked_help
from anftrace.checking.inputs import Inputs, bind_specs, fill_symbols, listed
from anftrace.checking.reports import with_faults
from anftrace.engines.anf.context import Context
from anftrace.engines.anf.inlining import inline_calls
from anftrace.engines.anf.interpreter import Interpreter
from anftrace.engines.anf.ir import Abstract, Array, Graph, Record
from anftrace.engines.anf.lowering import lower
from anftrace.engines.anf.module import Module

__all__ = ["check", "snapshot"]


def check(
    target: Path, inputs: Inputs = None, *, dims: Mapping[str, int] | None = None, inline: bool = False
) -> Report:
    """Infer the function `file.py:name`. The file is parsed, never run. A spec with no dtype means f32."""
    with _bounded(target):
        graph, values = _prepare(target, inputs, dims, inline)
        collector = Collector()
        started = time.process_time()
        _run(Interpreter(collector), graph, values)

        def passes(other: Mapping[str, Value]) -> bool:
            interpreter = Interpreter(None)
            _run(interpreter, graph, other)
            return not interpreter.errors and not interpreter.undecided

        return with_checked_help(collector.report(), values, passes, cost=time.process_time() - started)


def snapshot(
    target: Path,
    inputs: Inputs = None,
    *,
    around: str | None = None,
    dims: Mapping[str, int] | None = None,
    inline: bool = False,
) -> Report:
    """The typed graph of `file.py:name`, to draw."""
    with _bounded(target):
        graph, values = _prepare(target, inputs, dims, inline)
        collector = Collector()
        interpreter = Interpreter(collector)
        context = _run(interpreter, graph, values)
        result = Ref(graph.result.node, context)
        drawn = anftrace.snapshot(interpreter.tracer, [result], context, around=around, evaluator=graph)
        return with_faults(drawn, collector.report())


@contextlib.contextmanager
def _bounded(target: Path) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise InputError(f"{target} nests too deeply to follow") from None


def _prepare(
    target: Path, inputs: Inputs, dims: Mapping[str, int] | None, inline: bool
) -> tuple[Graph, dict[str, Value]]:
    path, name = split_target(target)
    graph = lower(Module(path, *parse_python(path)), name)
    names = [parameter.name for parameter in graph.parameters]
    values = {name: _completed(v) for name, v in fill_symbols(bind_specs(inputs, names), dims).items()}
    if missing := [name for name in names if name not in values and name not in graph.defaults]:
        raise InputError(
            f"{target} needs a spec for {listed(missing)}, such as --input '{missing[0]}=f32[32,784]'"
        )
    return inline_calls(graph) if inline else graph, values


def _completed(value: Value) -> Value:
    if value.kind == "tuple":
        return Value.tuple_of(*map(_completed, value.items))
    return Value("f32", value.shape) if value.dtype == "?" else value


def _run(interpreter: Interpreter, graph: Graph, values: Mapping[str, Value]) -> Context:
    names = [parameter.name for parameter in graph.parameters]
    return interpreter.run(
        graph, [_abstract(values[n]) if n in values else graph.defaults[n].detail for n in names]
    )


def _abstract(value: Value) -> Abstract:
    if value.kind == "tuple":
        return Record("tuple", tuple(map(_abstract, value.items)))
    if value.kind != "tensor":
        raise InputError(f"the built-in engine takes arrays and tuples, not {value}")
    return Array(value.dtype, value.shape)
