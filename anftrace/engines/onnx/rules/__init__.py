"""Our rules, by family. Each checks an operator's sizes and gives its result's, with their origins."""

from anftrace.engines.onnx.op import RULES, Rule
from anftrace.engines.onnx.rules import elementwise, indexing, layout, linear, making, reduction

__all__ = ["elementwise", "find", "indexing", "layout", "linear", "making", "reduction"]


def find(domain: str, name: str) -> Rule | None:
    return RULES.get(name if domain in ("", "ai.onnx") else f"{domain}.{name}")
