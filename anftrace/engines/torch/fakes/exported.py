"""Running an exported program's graph at other shapes. Its own `module()` would stop at its guards."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from anftrace import Value
from anftrace._support.tracebacks import parse_traceback
from anftrace.engines.torch import private
from anftrace.engines.torch.following.recorder import Recorder
from anftrace.engines.torch.ir.graph import Node, to_value


def declared_inputs(program: ExportedProgram) -> dict[str, Any]:
    """The type of each tensor input, with a name for each size that may vary; other inputs as they were."""
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    declared = {}
    for spec in program.graph_signature.input_specs:
        if spec.kind == InputKind.USER_INPUT:
            example = examples[spec.arg.name]
            if isinstance(example, torch.Tensor):
                sizes = [size if type(size) is int else str(size) for size in example.shape]
                example = Value(to_value((example.dtype, None)).dtype, sizes)
            declared[spec.arg.name] = example
    return declared


def example_inputs(program: ExportedProgram) -> dict[str, Any]:
    """The inputs that it was exported with, as far as it kept them."""
    examples = private.tree_flatten(program.example_inputs)[0] if program.example_inputs else []
    declared = declared_inputs(program)
    return dict(zip(declared, examples)) if len(examples) == len(declared) else declared


def run(program: ExportedProgram, recorder: Recorder, inputs: dict[str, Any]) -> Any:
    stored = {**program.state_dict, **program.constants}
    arguments = []
    for spec in program.graph_signature.input_specs:
        value = inputs[spec.arg.name] if spec.kind == InputKind.USER_INPUT else stored.get(spec.target or "")
        if isinstance(value, torch.Tensor) and spec.kind != InputKind.USER_INPUT:
            recorder.introduce(value, "weight", spec.target or spec.arg.name)
        arguments.append(value)
    return _interpret(recorder, program.graph_module, *arguments)


def _interpret(recorder: Recorder, module: fx.GraphModule, *arguments: Any) -> Any:
    values: dict[fx.Node, Any] = {}
    remaining = iter(arguments)
    for step in module.graph.nodes:
        args: Sequence[Any]
        args, kwargs = fx.node.map_arg((step.args, step.kwargs), values.__getitem__)
        if step.op == "placeholder":
            values[step] = next(remaining)
        elif step.op == "get_attr":
            values[step] = _callable(recorder, operator.attrgetter(step.target)(module), step.name)
        elif step.op == "output":
            return args[0]
        elif step.users and all(_is_check(user) for user in step.users) and _is_python(step):
            values[step] = None
        elif step.target is operator.getitem:
            values[step] = args[0][args[1]]
        else:
            node = Node(getattr(step.target, "__name__", str(step.target)).partition(".")[0], recorder.call)
            paths = [path for path, _ in (step.meta.get("nn_module_stack") or {}).values()]
            node.name = step.name
            node.recorded = parse_traceback(step.meta.get("stack_trace") or ""), paths[-1] if paths else None
            plain = [list(argument) if isinstance(argument, list) else argument for argument in args]
            values[step] = None if _is_check(step) else recorder.apply(node, step.target, plain, kwargs)
    return None


def _is_check(step: fx.Node) -> bool:
    return getattr(step.target, "__name__", "").partition(".")[0] in private.EXPORT_CHECKS


def _is_python(step: fx.Node) -> bool:
    """Such as a comparison of two sizes."""
    return getattr(step.target, "__module__", "") == operator.add.__module__


def _callable(recorder: Recorder, attribute: Any, name: str) -> Callable[..., Any] | Any:
    if not isinstance(attribute, fx.GraphModule):
        return attribute
    function = functools.partial(_interpret, recorder, attribute)
    function.__name__ = name  # type: ignore[attr-defined]
    return function
