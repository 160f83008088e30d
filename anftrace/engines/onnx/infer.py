"""Inferring one operator: its signature, then our rule for it, then ONNX's."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnx import NodeProto, TypeProto, checker, numpy_helper, shape_inference

from anftrace.engines._shared import symbols
from anftrace.engines._shared.sizes import SAME, Clash, Size, Source, Unknown
from anftrace.engines.onnx import rules
from anftrace.engines.onnx.op import Known, Op, Output
from anftrace.engines.onnx.schema import Signature
from anftrace.engines.onnx.types import UNKNOWN, Type, from_proto, is_small, to_array, to_proto

_ONNX_ERRORS = (shape_inference.InferenceError, checker.ValidationError, RuntimeError, ValueError, IndexError)


class Outcome(NamedTuple):
    outputs: Sequence[Type]
    fault: Clash | None = None


def apply_rule(node: NodeProto, op: Op) -> list[Known | None]:
    """What our rule says of each output. Raises `Clash`."""
    found: Sequence[Output] = ()
    if rule := rules.find(node.domain, op.name):
        try:
            result = rule(op)
            found = [result] if result is None or isinstance(result, list | Known) else result
        except Unknown:
            pass
    known = [Known(output, None) if isinstance(output, list) else output for output in found]
    return (known + [None] * op.output_count)[: op.output_count]


class Inference:
    """Holds what is worth remembering during one check."""

    def __init__(self, ir_version: int) -> None:
        self._ir_version = ir_version
        self._encoded: dict[Type, bytes] = {}
        self._decoded: dict[bytes, Type] = {}

    def infer(
        self, node: NodeProto, inputs: Sequence[Type | None], signature: Signature, opsets: Mapping[str, int]
    ) -> Outcome:
        outputs = [UNKNOWN] * len(node.output)
        try:
            signature.check_form(node)
            bound = signature.bind(inputs)
            outputs = [
                Type(signature.dtype_of(signature.output(i), inputs, bound)) for i in range(len(outputs))
            ]
            inputs = [
                t
                if t is None or t.is_known
                else t._replace(dtype=signature.dtype_of(signature.input(i), inputs, bound))
                for i, t in enumerate(inputs)
            ]
            op = Op(node, inputs, signature.version, signature.input_names)
            ours = apply_rule(node, op)
            # A rule that knows the runtime to bear a breach of the spec overrules ONNX's, which refuses it.
            breach = next((doubt for doubt in op.doubts if (doubt.code or "").startswith("spec.")), None)
            if signature.has_rule and not breach and all(t is None or t.is_known for t in inputs):
                outputs = self._onnx_rule(node, inputs, signature, opsets, outputs)
        except Clash as clash:
            clash.code = clash.code or f"shape.{signature.name.lower()}"
            return Outcome(outputs, clash.with_traceback(None))
        doubt = breach or next(iter(op.doubts), None) or _open_condition(ours)
        return Outcome([_merged(theirs, known) for theirs, known in zip(outputs, ours)], doubt)

    def decode(self, encoded: bytes) -> Type:
        type_ = self._decoded.get(encoded)
        if type_ is None:
            type_ = self._decoded[encoded] = from_proto(TypeProto.FromString(encoded))
        return type_

    def _encode(self, type_: Type) -> bytes:
        encoded = self._encoded.get(type_)
        if encoded is None:
            encoded = self._encoded[type_] = to_proto(type_).SerializeToString()
        return encoded

    def _onnx_rule(
        self,
        node: NodeProto,
        inputs: Sequence[Type | None],
        signature: Signature,
        opsets: Mapping[str, int],
        outputs: list[Type],
    ) -> list[Type]:
        types, data = {}, {}
        for name, type_ in zip(node.input, inputs):
            if type_ is not None:
                types[name] = self._encode(type_)
                if (array := to_array(type_)) is not None:
                    data[name] = numpy_helper.from_array(array).SerializeToString()
        try:
            # The public wrapper would encode every type again for each node.
            found = signature.schema._infer_node_outputs(
                node.SerializeToString(), types, data, {}, opsets, self._ir_version
            )
        except _ONNX_ERRORS as error:
            raise _in_our_words(str(error), signature, inputs) from None
        inferred = [self.decode(found.get(name, b"")) for name in node.output]
        return [theirs if theirs.is_known else ours for theirs, ours in zip(inferred, outputs)]


def _in_our_words(complaint: str, signature: Signature, inputs: Sequence[Type | None]) -> Clash:
    """ONNX's rules name no operand, so blame those that the complaint can be about."""
    reason = re.sub(r"\[\w+Error\] ?|\(op_type:[^)]*\): ?", "", complaint).strip().split("\n")[0].rstrip(".")
    given = [(index, type_) for index, type_ in enumerate(inputs) if type_ is not None]
    kind = "dtype" if "[TypeInferenceError]" in complaint else "shape"
    blame: list[Source] = [(index, "dtype") for index, _ in given]
    if kind == "shape":
        # Only to pick among the axes: where a size came from is never guessed from its number.
        named = set(map(int, re.findall(r"\b\d{1,18}\b", reason)))
        blame = [
            (i, axis) for i, t in given for axis, dim in enumerate(t.shape or ()) if dim in named and dim != 1
        ]
        if (
            re.search(r"(?i)\brank\b|\d-?d\b|dimensions\b|scalar|dimensional", reason)
            and "mismatch" not in reason
        ):
            blame = [(index, "rank") for index, _ in given]
        blame = blame or [(index, "count") for index, _ in given]
    operands = ", ".join(str(type_) for _, type_ in given[:6]) or "these attributes"
    message = f"{signature.name} can't take {operands}: {reason}"
    return Clash(message, *blame[:4], code=f"{kind}.{signature.name.lower()}")


def _merged(theirs: Type, ours: Known | None) -> Type:
    if ours is None or theirs.container:
        return theirs
    shape = [size.value for size in ours.shape]
    if theirs.shape is not None and len(theirs.shape) == len(shape):
        shape = [
            b if a is None or (type(b) is int and type(a) is not int) else a
            for a, b in zip(shape, theirs.shape)
        ]
    elements = None
    if ours.elements is not None and is_small(theirs.dtype, tuple(shape)):
        elements = tuple(size.value for size in ours.elements)
    return Type(theirs.dtype, tuple(shape), elements)


def _open_condition(results: Sequence[Known | None]) -> Clash | None:
    """Two sizes that must agree, and that are different functions of the same named size."""
    for known in results:
        for size in known.shape if known else ():
            if size.operation == SAME and type(size.value) is not int:
                first: Size = size.parts[0]
                for other in size.parts[1:]:
                    if other.value != first.value and symbols.names(first.value) & symbols.names(other.value):
                        return Clash(
                            f"this works only if {first} equals {other}", first, other, code="undecided.size"
                        )
    return None
