"""Walking a model's graphs under the hooks, and going on after each fault."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence

from onnx import NodeProto

from anftrace import Collector, InputError, Tracer
from anftrace._support.child import Child
from anftrace._support.garbage import collection_paused
from anftrace._support.words import did_you_mean
from anftrace.engines.onnx.adapter import OnnxAdapter
from anftrace.engines.onnx.file import constants
from anftrace.engines.onnx.file.model import MAX_NESTING, Model
from anftrace.engines.onnx.inference.infer import Inference
from anftrace.engines.onnx.ir.graph import Address, Graph, Instance, Leaf, Scope, Wire
from anftrace.engines.onnx.ir.types import UNKNOWN, Outcome, Type
from anftrace.engines.onnx.operators import runtime
from anftrace.engines.onnx.operators.attributes import check_values
from anftrace.engines.onnx.operators.kernels import registry
from anftrace.engines.onnx.operators.op import rule_name
from anftrace.engines.onnx.operators.schema import Signature, attributes_of, newest_opsets
from anftrace.engines.onnx.rules import RULES
from anftrace.engines.onnx.walking import control, functions, unknown
from anftrace.engines.onnx.walking.declarations import Declarations, Trust, contradictions
from anftrace.engines.onnx.walking.faults import Faults
from anftrace.engines.onnx.walking.installed import Installed
from anftrace.engines.onnx.walking.repeats import Repeats, inlined_size
from anftrace.shapes import Clash, Expression, only_if, operator_code, read_names

# Their outcomes are not remembered, since the key would hold a whole tensor or graph.
_NOT_REMEMBERED = {"Constant", *control.OPERATORS}
_NO_ERROR = ("undecided", "spec")
_MAX_INSTANCES = 3_000_000
_MAX_HINTED_ERRORS = 50  # each search for a similar name reads all the names


class Walk:
    """One inference of a model. Without a collector it only counts what it finds."""

    def __init__(
        self,
        model: Model,
        collector: Collector | None,
        *,
        trust: Trust,
        refused_at_load: Callable[[], Container[Address]] = tuple,
        child: Child | None = None,
    ) -> None:
        self.model = model
        self.faults = Faults(collector, refused_at_load)
        self.tracer = Tracer(OnnxAdapter(model), name="onnx")
        self.inference = Inference(model.proto.ir_version, child=child)
        self._owns_child = child is None
        known = registry() if collector else None  # It gives only warnings, which are not counted.
        self._installed = known and Installed(known, model, self.inference.child, self.faults)
        self.declarations = Declarations(self.inference.decode, trust)
        self._functions = {(f.domain, f.name, f.overload): n for n, f in enumerate(model.proto.functions)}
        self._function_graphs: dict[int, Graph] = {}
        self._outcomes: dict[Hashable, dict[Hashable, Outcome]] = {}
        self._unreadable: dict[Leaf, Clash] = {}
        self.active: list[Graph] = []
        self.repeats = Repeats()
        self._instances = 0
        if collector and self._functions:
            self._keep_within_limits(inlined_size(model.proto))

    @property
    def errors(self) -> int:
        return self.faults.errors

    @property
    def undecided(self) -> int:
        return self.faults.undecided

    @collection_paused()
    def run(self, inputs: Sequence[Leaf], *, keep: bool = True) -> Scope:
        try:
            self._read_names(inputs)
            scope = Scope(Graph(self.model.proto.graph), functions.imported(self.model.proto.opset_import))
            if self._installed:
                self._installed.check_versions(scope.opsets)
            self.evaluate(scope, {leaf.name: (leaf, 0, leaf.type) for leaf in inputs})
            if not keep:
                scope.release()
        finally:
            if self._owns_child:
                self.inference.child.close()
        return scope

    def _read_names(self, inputs: Sequence[Leaf]) -> None:
        dims = (dim for leaf in inputs for dim in leaf.type.shape or ())
        self.declarations.sizes = read_names(str(dim) for dim in dims if isinstance(dim, Expression))
        for leaf in inputs:
            leaf.type = leaf.type.with_sizes(self.declarations.sizes)

    def evaluate(self, scope: Scope, arguments: Mapping[str, Wire]) -> list[Wire]:
        graph, values = scope.graph, scope.values
        self.repeats.count_graph(graph)
        self._instances += len(graph.nodes) + 1
        self._keep_within_limits(self._instances)
        if scope.attributes is None:  # In a function, onnxruntime renames what it inlines.
            for clash in contradictions(graph):
                self.faults.report(None, clash)
        self._add_initializers(graph, values)
        values.update(arguments)
        self.active.append(graph)
        with self.tracer.enter_evaluator(scope), only_if(scope.runs.if_true):
            self._evaluate_nodes(scope)
            results = [scope.find(name) or self._undefined(scope, scope, name) for name in graph.outputs]
        self.active.pop()
        return results

    def _keep_within_limits(self, nodes: int) -> None:
        if len(self.active) > MAX_NESTING or nodes > _MAX_INSTANCES:
            limits = f"{MAX_NESTING} nested graphs or {_MAX_INSTANCES:,} nodes"
            raise InputError(f"{self.model.path or 'the model'} unfolds past the limit of {limits}")

    def _evaluate_nodes(self, scope: Scope) -> None:
        # The hot loop: a healthy node that was seen before makes no call but the hooks.
        values, faults, enter = scope.values, scope.graph.faults, self.tracer.enter_node
        # A node records its conditions only when it is first seen, and they count only where its scope runs.
        outcomes = self._outcomes.setdefault((*scope.opsets.items(), scope.runs), {})
        declared, compare = self.declarations.of(scope.graph), self.declarations.compare
        get, record, given = values.get, scope.instances.append, scope.attributes
        for position, node, op_type, input_names, output_names in scope.graph.nodes:
            if given is not None:
                node = functions.with_attributes(node, given)
            wires = [*map(get, input_names)]
            instance = Instance(scope, position, node, wires)
            record(instance)
            with enter(instance):
                if None in wires or faults or self._unreadable:
                    self._find_operands(instance, input_names)
                domain, attributes = node.domain, node.attribute
                if op_type in _NOT_REMEMBERED and not domain:
                    outputs = self._constant(instance) if op_type == "Constant" else self.control(instance)
                else:
                    parts: list[Hashable] = [op_type, domain]
                    for wire in wires:
                        parts.append(wire and wire[2])
                    if attributes:
                        parts += [attribute.SerializeToString() for attribute in attributes[:]]
                    if len(output_names) != 1:
                        parts.append(tuple(map(bool, output_names)))
                    key = tuple(parts)
                    outcome = outcomes.get(key)
                    if outcome is None or outcome.fault:
                        outputs = self._operator(instance, outcomes, key)
                    else:
                        outputs = outcome.outputs
                instance.outputs = outputs
                for index, name in enumerate(output_names):
                    if name:
                        values[name] = instance, index, outputs[index]
                        if name in declared and (clash := compare(instance, index, declared[name])):
                            self.faults.report(instance, clash)

    def _find_operands(self, instance: Instance, names: Sequence[str]) -> None:
        fault = instance.scope.graph.faults.get(instance.position)
        stand_in = "pending" if fault and fault.code == "graph.cycle" else "undefined"
        missing = []
        for index, name in enumerate(names):
            if name and instance.inputs[index] is None and name not in instance.scope.omitted:
                found = instance.scope.find(name)
                instance.inputs[index] = found or (Leaf(name, stand_in, UNKNOWN), 0, UNKNOWN)
                missing += [] if found else [name]
        if fault:
            self.faults.report(instance, fault)
        for name in missing if stand_in == "undefined" else ():
            self._undefined(instance, instance.scope, name)
        for wire in instance.inputs:
            if wire and isinstance(wire[0], Leaf) and wire[0] in self._unreadable:
                self.faults.report(None, self._unreadable.pop(wire[0]))

    def _undefined(self, place: Instance | Scope, scope: Scope, name: str) -> Wire:
        what = "" if isinstance(place, Instance) else "output "
        hint = (
            did_you_mean(str(name), map(str, scope.visible_names()))
            if self.errors < _MAX_HINTED_ERRORS
            else None
        )
        self.faults.report(place, Clash(f"{what}`{name}` is not defined", code="graph.undefined"), hint)
        wire = scope.values[name] = Leaf(name, "undefined", UNKNOWN), 0, UNKNOWN
        return wire

    def _add_initializers(self, graph: Graph, values: dict[str, Wire]) -> None:
        for name, tensor in graph.initializers:
            type_, fault = constants.stored(self.model, tensor)
            leaf = Leaf(name, "constant" if constants.is_setting(name, type_) else "weight", type_)
            values[name] = leaf, 0, type_
            if fault:
                self._unreadable[leaf] = fault
        for sparse in getattr(graph.proto, "sparse_initializer", ()):
            type_ = Type(sparse.values.data_type, tuple(sparse.dims))
            values[sparse.values.name] = Leaf(sparse.values.name, "weight", type_), 0, type_

    def control(self, instance: Instance) -> Sequence[Type]:
        try:
            signature = self._signature(instance)
            if signature is None:
                return self._unknown(instance)
            _check_operands(instance, signature)
            return control.OPERATORS[instance.node.op_type](self, instance)
        except Clash as clash:
            return self._failed(instance, clash)

    def _constant(self, instance: Instance) -> Sequence[Type]:
        try:
            if signature := self._signature(instance):
                _check_form(instance.node, signature)
            if len(instance.node.attribute) != 1:
                raise Clash("Constant needs exactly one attribute", code="node.attribute")
        except Clash as clash:
            return self._failed(instance, clash)
        type_, fault = constants.constant(self.model, instance.node.attribute[0])
        if fault:
            self.faults.report(instance, fault)
        return [type_]

    def _operator(
        self, instance: Instance, outcomes: dict[Hashable, Outcome], key: Hashable
    ) -> Sequence[Type]:
        node = instance.node
        outcome = outcomes.get(key)
        if outcome is None:
            signature = self._signature(instance)
            number = (
                self._functions.get((node.domain, node.op_type, node.overload)) if self._functions else None
            )
            if number is not None or not (signature and _has_rule(instance, signature)):
                return self._call(instance, number, signature)
            types = [wire and wire[2] for wire in instance.inputs]
            self.repeats.count_rule()
            outcome = outcomes[key] = self.inference.infer(node, types, signature, instance.scope.opsets)
            if self._installed and (not outcome.fault or str(outcome.fault.code).startswith(_NO_ERROR)):
                self._installed.check_kernel(instance, signature, outcome.outputs)
        outputs, fault = outcome
        if fault and fault.code == "undecided.operator":
            return self._undecided(instance, fault, outputs)
        if fault:
            fault.code = fault.code or operator_code(node.op_type)
            self.faults.report(instance, fault)
        return outputs

    def _call(self, instance: Instance, number: int | None, signature: Signature | None) -> Sequence[Type]:
        """A node with no rule: one of the model's functions, or an operator that a function may define."""
        try:
            if number is not None:
                if number not in self._function_graphs:
                    self._function_graphs[number] = Graph(self.model.proto.functions[number], (number,))
                return functions.call(self, instance, self._function_graphs[number])
            if signature is None:
                return self._unknown(instance)
            dtypes = _check_operands(instance, signature)
            if self._installed:
                self._installed.check_kernel(instance, signature, dtypes)
            if body := functions.defining_body(instance, signature):
                return functions.call(self, instance, body)
        except Clash as clash:
            return self._failed(instance, clash)
        message = f"operator `{unknown.full_name(instance.node)}` has no shape rule, so it was not checked"
        return self._undecided(instance, Clash(message, code="undecided.operator"), dtypes)

    def _signature(self, instance: Instance) -> Signature | None:
        domain, opsets = runtime.domain_of(instance.node), instance.scope.opsets
        if not opsets.get(domain):
            self._missing_opset(instance, domain)
        return runtime.signature_named(instance.node.op_type, domain, opsets[domain])

    def _failed(self, instance: Instance, clash: Clash) -> Sequence[Type]:
        clash.code = clash.code or operator_code(instance.node.op_type)
        self.faults.report(instance, clash)
        return [UNKNOWN] * len(instance.node.output)

    def _missing_opset(self, instance: Instance, domain: str) -> None:
        version = instance.scope.opsets[domain] = newest_opsets().get(domain, 1)
        message = f"domain `{domain or 'ai.onnx'}` is used but not imported; version {version} is assumed"
        self.faults.report(None, Clash(message, code="graph.opset"), "add it to the model's opset_import")

    def _unknown(self, instance: Instance) -> Sequence[Type]:
        if self._installed:
            self._installed.report_unknown(instance)
        why, help = unknown.explain(instance.node, instance.scope.opsets[runtime.domain_of(instance.node)])
        return self._undecided(instance, why, [UNKNOWN] * len(instance.node.output), help)

    def _undecided(
        self, instance: Instance, why: Clash, known: Sequence[Type], help: str | None = None
    ) -> Sequence[Type]:
        """Go on with what the model declares, where nothing better is known."""
        self.faults.report(None if why.code == "undecided.operator" else instance, why, help)
        assumed = [self.declarations.assume(instance.scope.graph, name) for name in instance.node.output]
        return [a if k.shape is None and a.is_known else k for k, a in zip(known, assumed)]


def _has_rule(instance: Instance, signature: Signature) -> bool:
    is_theirs = signature.has_rule or isinstance(signature, runtime.RuntimeSignature)
    return is_theirs or rule_name(instance.node) in RULES


def _check_form(node: NodeProto, signature: Signature) -> None:
    signature.check_form(len(node.input), len(node.output), attributes_of(node))


def _check_operands(instance: Instance, signature: Signature) -> list[Type]:
    """Check a node against its signature, which also gives its results' dtypes."""
    node, types = instance.node, [wire and wire[2] for wire in instance.inputs]
    _check_form(node, signature)
    bound, attributes = signature.bind(types), attributes_of(node)
    check_values(signature, attributes, types, len(node.output))
    return signature.results(len(node.output), types, bound, attributes)
