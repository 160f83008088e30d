"""Where a facet of a value comes from. A node's rule is run again to say so: a healthy walk keeps nothing."""

from __future__ import annotations

from dataclasses import replace

from anftrace import Facet, Origin, Ref
from anftrace.engines.onnx.inference.infer import replay_rule
from anftrace.engines.onnx.ir.graph import Feed, Instance, Leaf, Wire
from anftrace.engines.onnx.ir.types import Type, to_value
from anftrace.engines.onnx.operators.op import Op
from anftrace.engines.onnx.operators.runtime import signature_of
from anftrace.shapes import tensor_origin


def origin_of(node: Instance | Leaf, output: int, facet: Facet) -> Origin | None:
    if facet == "count":
        return None
    if isinstance(node, Leaf):
        if node.feed:
            return _fed(node.feed, facet)
        return _stored(node.type, facet) if node.op in ("input", "weight", "constant") else None
    if output >= len(node.outputs):
        return None
    if node.node.op_type == "Constant":
        return _stored(node.outputs[0], facet)
    if node.feeds is not None:
        return _fed(node.feeds[output], facet) if output < len(node.feeds) else None
    origin = _computed(node, output, facet)
    if origin is None:
        return None
    wires = [(node.inputs[index], part) for index, part in origin.sources if isinstance(index, int)]
    return replace(origin, sources=[(_ref(wire), part) for wire, part in wires if wire])


def _stored(type_: Type, facet: Facet) -> Origin:
    if not isinstance(facet, tuple) or facet[1] >= len(type_.elements or ()):
        return Origin()
    element = (type_.elements or ())[facet[1]]
    return Origin(size=f"{element:g}" if isinstance(element, float) else element)


def _fed(feed: Feed, facet: Facet) -> Origin | None:
    if feed.axes is None or facet == "dtype":
        return Origin([(_ref(wire), facet) for wire in feed.wires])
    if not isinstance(facet, int) or facet >= len(feed.axes):
        return None
    axis = feed.axes[facet]
    return Origin([(_ref(wire), axis) for wire in feed.wires if axis is not None])


def _computed(instance: Instance, output: int, facet: Facet) -> Origin | None:
    """With the sources by their index among the node's inputs."""
    signature = signature_of(instance.node, instance.scope.opsets)
    if signature is None:
        return None
    types = [wire and wire[2] for wire in instance.inputs]
    if facet == "dtype":
        variable = signature.output(output).variable
        bound = [
            i
            for i, type_ in enumerate(types)
            if type_ and variable and signature.input(i).variable == variable
        ]
        return Origin([(index, facet) for index in bound])
    known = replay_rule(instance.node, Op(instance.node, types, signature, instance.scope.opsets))[output]
    operands = [type_ and to_value(type_) for type_ in types] if facet == "rank" else []
    return tensor_origin(facet, known.shape, known.elements, operands) if known else None


def _ref(wire: Wire) -> Ref:
    return Ref(wire[0], output=wire[1])
