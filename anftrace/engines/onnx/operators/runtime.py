"""The operators that only onnxruntime defines. Reading its schemas runs no kernel, so it is done in place."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import Any

from onnx import AttributeProto, NodeProto

from anftrace.engines.onnx.operators.schema import Signature, find_signature

# onnxruntime had these before the standard did, and its optimiser still writes them into old opsets.
_EARLY = ("LayerNormalization", "MeanVarianceNormalization", "ThresholdedRelu")
# These are in the default domain, but in no opset of the standard.
_UNOFFICIAL = """Affine Crop DynamicSlice GRUUnit GivenTensorFill ImageScaler MemcpyFromHost MemcpyToHost
    ParametricSoftplus Scale ScaledTanh SimplifiedLayerNormalization DisentangledAttention_TRT
    EfficientNMS_TRT MultilevelCropAndResize_TRT PyramidROIAlign_TRT""".split()  # noqa: SIM905


class RuntimeSignature(Signature):
    """Its inference function can only be reached by loading a model."""

    def __init__(self, schema: Any) -> None:
        super().__init__(schema)
        self.has_rule = False

    def check_form(self, inputs: int, outputs: int, attributes: Mapping[str, AttributeProto]) -> None:
        # Some of these schemas take any attribute, and don't say so. Only loading the node tells.
        known = {name: attribute for name, attribute in attributes.items() if name in self.attributes}
        super().check_form(inputs, outputs, known)


def signature_of(node: NodeProto, opsets: dict[str, int]) -> Signature | None:
    domain = domain_of(node)
    return signature_named(node.op_type, domain, opsets.get(domain, 1))


def signature_named(name: str, domain: str, version: int) -> Signature | None:
    """ONNX's signature for an operator, or else onnxruntime's."""
    return find_signature(name, domain, version) or _find(name, domain, version)


def domain_of(node: NodeProto) -> str:
    domain = node.domain
    return "" if domain == "ai.onnx" else domain


def is_missed(node: NodeProto) -> bool:
    """Whether onnxruntime would know this operator, if it were installed."""
    is_its_own = _is_its_domain(node.domain) or node.op_type in (*_EARLY, *_UNOFFICIAL)
    return is_its_own and not _schemas()


def _is_its_domain(domain: str) -> bool:
    return str(domain).startswith(("com.microsoft", "com.ms."))


@functools.lru_cache(maxsize=1024)
def _find(name: str, domain: str, version: int) -> Signature | None:
    if domain and not _is_its_domain(domain):
        return None
    usable = [schema for schema in _schemas().get((domain, name), ()) if schema.since_version <= version]
    return RuntimeSignature(max(usable, key=lambda schema: schema.since_version)) if usable else None


@functools.cache
def _schemas() -> dict[tuple[str, str], list[Any]]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It uploads by default, from its import on.
    try:
        # There is no public way to list them.
        from onnxruntime.capi._pybind_state import get_all_operator_schema
    except ImportError:
        return {}
    found: dict[tuple[str, str], list[Any]] = {}
    for schema in get_all_operator_schema():
        found.setdefault((schema.domain, schema.name), []).append(schema)
    return found
