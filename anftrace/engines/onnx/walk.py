"""Walking a model's graphs under the hooks, and going on after each fault."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, TensorProto

from anftrace import Collector, InputError, Tracer
from anftrace.engines._shared.inputs import did_you_mean
from anftrace.engines._shared.sizes import Clash
from anftrace.engines.onnx import control
from anftrace.engines.onnx.adapter import OnnxAdapter, operand_number
from anftrace.engines.onnx.declarations import Declarations
from anftrace.engines.onnx.graph import Feed, Graph, Scope, Source, Step, Wire
from anftrace.engines.onnx.infer import Inference, Outcome
from anftrace.engines.onnx.model import MAX_NESTING, Model
from anftrace.engines.onnx.schema import find_signature, newest_opsets
from anftrace.engines.onnx.types import UNKNOWN, Type, from_tensor

_MAX_STEPS = 3_000_000
_TOLERATED = ("graph.unsorted", "graph.opset", "declared.shape", "spec.")
_LITERALS = {
    "value_int": 7,
    "value_ints": 7,
    "value_float": 1,
    "value_floats": 1,
    "value_string": 8,
    "value_strings": 8,
}


class Walk:
    """One inference of a model. Without a collector it only counts what it finds."""

    def __init__(
        self, model: Model, collector: Collector | None, *, trust: Literal["all", "dtypes", "nothing"]
    ) -> None:
        self.model, self.collector = model, collector
        self.tracer = Tracer(OnnxAdapter(model), name="onnx")
        self.inference = Inference(model.proto.ir_version)
        self.declarations = Declarations(self.inference.decode, trust)
        self.errors = self.undecided = 0
        self._functions = {(f.domain, f.name, f.overload): n for n, f in enumerate(model.proto.functions)}
        self._function_graphs: dict[int, Graph] = {}
        self._outcomes: dict[Hashable, dict[Hashable, Outcome]] = {}
        self._unreadable: dict[Source, Clash] = {}
        self._reported: set[Hashable] = set()
        self._active: list[Graph] = []
        self._steps = 0

    def run(self, inputs: Sequence[Source]) -> Scope:
        scope = Scope(Graph(self.model.proto.graph), _opsets(self.model.proto.opset_import))
        self.evaluate(scope, {source.name: (source, 0, source.type) for source in inputs})
        return scope

    def report(self, place: Step | Scope | None, clash: Clash, help: str | None = None) -> None:
        """Say it once for each place in the file. With no place, once in the model."""
        code = clash.code or "shape"
        scope = place.scope if isinstance(place, Step) else place
        severity: Literal["error", "warning", "note"] = "warning" if code.startswith(_TOLERATED) else "error"
        notes = []
        if code.startswith("undecided"):
            severity = "note"
        elif scope and scope.is_dead and code.startswith(("shape", "rank", "index")):
            severity = "warning"
            notes.append("with these inputs this is never run, but a runtime may still refuse to load it")
        self.errors += severity == "error"
        self.undecided += severity == "note"
        key = (scope and scope.graph.address, getattr(place, "position", None), str(clash), severity)
        if code == "undecided.size":  # The first says enough, and the same flag decides them all.
            key, help = (None, None, code, severity), "give the sizes with --input or --dim to decide it"
        if self.collector and key not in self._reported:
            self._reported.add(key)
            blame = [(operand_number(place, i), facet) for i, facet in clash.blame if isinstance(place, Step)]
            self.collector.add(str(clash), severity=severity, code=code, blame=blame, help=help, notes=notes)

    def evaluate(self, scope: Scope, arguments: Mapping[str, Wire]) -> list[Wire]:
        graph, values = scope.graph, scope.values
        self._steps += len(graph.nodes) + 1
        if len(self._active) > MAX_NESTING or self._steps > _MAX_STEPS:
            limits = f"{MAX_NESTING} nested graphs or {_MAX_STEPS:,} nodes"
            raise InputError(f"{self.model.path or 'the model'} unfolds past the limit of {limits}")
        if isinstance(graph.proto, GraphProto):
            self._add_initializers(graph.proto, values)
        values.update(arguments)
        self._active.append(graph)
        with self.tracer.enter_evaluator(scope):
            self._evaluate_nodes(scope)
            results = [scope.find(name) or self._undefined(scope, scope, name) for name in graph.outputs]
        self._active.pop()
        return results

    def _evaluate_nodes(self, scope: Scope) -> None:
        # The hot loop: a healthy node that was seen before makes no call but the hooks.
        values, faults, enter = scope.values, scope.graph.faults, self.tracer.enter_node
        outcomes = self._outcomes.setdefault(tuple(scope.opsets.items()), {})
        declared = self.declarations.of(scope.graph)
        for position, node, input_names, output_names in scope.graph.nodes:
            if scope.attributes is not None:
                node = _with_attributes(node, scope.attributes)
            wires = [values.get(name) for name in input_names]
            step = Step(scope, position, node, wires)
            scope.steps.append(step)
            with enter(step):
                if None in wires or faults or self._unreadable:
                    self._find_operands(step, input_names)
                op_type, attributes = node.op_type, node.attribute
                if op_type in _WALKED and not node.domain:
                    outputs = self._walked(step)
                else:
                    key = (
                        op_type,
                        node.domain,
                        tuple([attribute.SerializeToString() for attribute in attributes])
                        if attributes
                        else (),
                        tuple(map(bool, output_names)) if len(output_names) != 1 else (),
                        *[wire and wire[2] for wire in wires],
                    )
                    outcome = outcomes.get(key)
                    outputs = (
                        outcome.outputs
                        if outcome and not outcome.fault
                        else self._operator(step, outcomes, key)
                    )
                step.outputs = outputs
                for index, name in enumerate(output_names):
                    if name:
                        values[name] = step, index, outputs[index]
                        if name in declared and (
                            clash := self.declarations.compare(step, index, declared[name])
                        ):
                            self.report(step, clash)

    def _find_operands(self, step: Step, names: Sequence[str]) -> None:
        fault = step.scope.graph.faults.get(step.position)
        stand_in = "pending" if fault and fault.code == "graph.cycle" else "undefined"
        missing = []
        for index, name in enumerate(names):
            if name and step.inputs[index] is None and name not in step.scope.omitted:
                found = step.scope.find(name)
                step.inputs[index] = found or (Source(name, stand_in, UNKNOWN), 0, UNKNOWN)
                missing += [] if found else [name]
        if fault:
            self.report(step, fault)
        for name in missing if stand_in == "undefined" else ():
            self._undefined(step, step.scope, name)
        for wire in step.inputs:
            if wire and isinstance(wire[0], Source) and wire[0] in self._unreadable:
                self.report(None, self._unreadable.pop(wire[0]))

    def _undefined(self, place: Step | Scope, scope: Scope, name: str) -> Wire:
        what = "" if isinstance(place, Step) else "output "
        hint = did_you_mean(str(name), map(str, scope.visible_names())) if self.errors < 50 else None
        self.report(place, Clash(f"{what}`{name}` is not defined", code="graph.undefined"), hint)
        wire = scope.values[name] = Source(name, "undefined", UNKNOWN), 0, UNKNOWN
        return wire

    def _add_initializers(self, graph: GraphProto, values: dict[str, Wire]) -> None:
        for tensor in graph.initializer:
            type_, fault = self._stored(tensor)
            is_constant = type_.elements is not None and (
                type_.dtype in (6, 7, 9) or "." not in str(tensor.name)
            )
            source = Source(tensor.name, "constant" if is_constant else "weight", type_)
            values[source.name] = source, 0, type_
            if fault:
                self._unreadable[source] = fault
        for sparse in graph.sparse_initializer:
            type_ = Type(sparse.values.data_type, tuple(sparse.dims))
            values[sparse.values.name] = Source(sparse.values.name, "weight", type_), 0, type_

    def _stored(self, tensor: TensorProto) -> tuple[Type, Clash | None]:
        try:
            is_external = tensor.data_location == TensorProto.EXTERNAL
            return self.model.external(tensor) if is_external else from_tensor(tensor), None
        except (ValueError, TypeError):
            fault = Clash(
                f"the data of `{tensor.name}` doesn't fill its shape {tensor.dims[:]}", code="data.size"
            )
        except Clash as clash:
            fault = clash
        return Type(tensor.data_type, tuple(dim if dim >= 0 else None for dim in tensor.dims)), fault

    def _walked(self, step: Step) -> Sequence[Type]:
        """A node that holds a tensor or a graph, which is never worth remembering by its attributes."""
        node = step.node
        try:
            version = step.scope.opsets.get("") or self._missing_opset(step, "")
            if signature := find_signature(node.op_type, "", version):
                signature.check_form(node)
                signature.bind([wire and wire[2] for wire in step.inputs])
                return _WALKED[node.op_type](self, step)
        except Clash as clash:
            clash.code = clash.code or f"shape.{node.op_type.lower()}"
            self.report(step, clash)
            return [UNKNOWN] * len(node.output)
        return self._unknown(step, "")

    def _constant(self, step: Step) -> Sequence[Type]:
        if len(step.node.attribute) != 1:
            raise Clash("Constant needs exactly one attribute", code="node.attribute")
        attribute = step.node.attribute[0]
        if attribute.name == "value":
            type_, fault = self._stored(attribute.t)
            if fault:
                self.report(step, fault)
            return [type_]
        if attribute.name not in _LITERALS:
            return [Type(attribute.sparse_tensor.values.data_type, tuple(attribute.sparse_tensor.dims))]
        dtype, is_list = _LITERALS[attribute.name], attribute.name.endswith("s")
        items = (
            [*attribute.ints, *attribute.floats, *attribute.strings]
            if is_list
            else [attribute.i if dtype == 7 else attribute.f]
        )
        return [Type(dtype, (len(items),) if is_list else (), tuple(items) if dtype != 8 else None)]

    def _operator(self, step: Step, outcomes: dict[Hashable, Outcome], key: Hashable) -> Sequence[Type]:
        node, opsets = step.node, step.scope.opsets
        if key not in outcomes:
            domain = "" if node.domain == "ai.onnx" else node.domain
            version = opsets.get(domain) or self._missing_opset(step, domain)
            if (number := self._functions.get((node.domain, node.op_type, node.overload))) is not None:
                return self._call(step, number)
            signature = find_signature(node.op_type, domain, version)
            if signature is None:
                return self._unknown(step, domain)
            outcomes[key] = self.inference.infer(
                node, [wire and wire[2] for wire in step.inputs], signature, opsets
            )
        outputs, fault = outcomes[key]
        if fault:
            self.report(step, fault)
        return outputs

    def _missing_opset(self, step: Step, domain: str) -> int:
        version = step.scope.opsets[domain] = newest_opsets().get(domain, 1)
        message = f"domain `{domain or 'ai.onnx'}` is used but not imported; version {version} is assumed"
        self.report(None, Clash(message, code="graph.opset"), "add it to the model's opset_import")
        return version

    def _unknown(self, step: Step, domain: str) -> Sequence[Type]:
        node = step.node
        newest = newest_opsets().get(domain)
        if newest and (later := find_signature(node.op_type, domain, newest)):
            message = f"{later.name} doesn't exist yet in the imported opset {step.scope.opsets[domain]}"
            self.report(step, Clash(message, code="node.opset"))
        else:
            name = f"{domain}.{node.op_type}" if domain else node.op_type
            self.report(
                None, Clash(f"operator `{name}` is unknown, so it was not checked", code="undecided.operator")
            )
        return [self.declarations.assume(step.scope.graph, name) for name in node.output]

    def _call(self, step: Step, number: int) -> Sequence[Type]:
        function: FunctionProto = self.model.proto.functions[number]
        if number not in self._function_graphs:
            self._function_graphs[number] = Graph(function, (number,))
        graph, node = self._function_graphs[number], step.node
        outputs = [UNKNOWN] * len(node.output)
        if graph in self._active:
            self.report(step, Clash(f"function `{function.name}` calls itself", code="graph.recursion"))
        elif len(node.input) > len(graph.inputs) or len(node.output) > len(graph.outputs):
            has = f"{len(graph.inputs)} inputs and {len(graph.outputs)} outputs"
            message = f"function `{function.name}` has {has}, not {len(node.input)} and {len(node.output)}"
            self.report(step, Clash(message, code="node.arity"))
        else:
            attributes = {
                attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)
            }
            opsets = step.scope.opsets | _opsets(function.opset_import)
            scope = Scope(graph, opsets, attributes=attributes, is_dead=step.scope.is_dead)
            arguments = {name: wire for name, wire in zip(graph.inputs, step.inputs) if wire}
            scope.omitted = frozenset(graph.inputs) - arguments.keys()
            step.bodies = [scope]
            results = self.evaluate(scope, arguments)[: len(outputs)]
            step.feeds, outputs = [Feed([wire]) for wire in results], [wire[2] for wire in results]
        return outputs


_WALKED: dict[str, Callable[[Any, Step], Sequence[Type]]] = {
    "Constant": Walk._constant,
    "If": control.branch,
    "Loop": control.loop,
    "Scan": control.scan,
    "SequenceMap": control.sequence_map,
}


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {
        "" if entry.domain == "ai.onnx" else str(entry.domain): min(entry.version, 2**31 - 1)
        for entry in imports
    }


def _with_attributes(node: NodeProto, given: Mapping[str, AttributeProto]) -> NodeProto:
    """A function's node, with the attributes that refer to the call's own filled in."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    filled = NodeProto()
    filled.CopyFrom(node)
    del filled.attribute[:]
    for attribute in node.attribute:
        if found := given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            filled.attribute.append(found)
            filled.attribute[-1].name = attribute.name
    return filled
