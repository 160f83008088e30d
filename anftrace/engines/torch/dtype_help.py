"""Help for an input whose dtype no other operand hints at, such as class labels that are floats."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from anftrace import Diagnostic, Value

_USUAL = ("i64", "bool", "f32")


def suggest_dtype(
    fault: Diagnostic, inputs: Mapping[str, Value], passes: Callable[[Mapping[str, Value]], bool | None]
) -> str | None:
    if fault.help or len(fault.origins) != 1:
        return None
    steps = fault.origins[0].steps
    name = next((s.name for s in steps if s.op == "input" and s.facet == "dtype" and s.name in inputs), None)
    if name is None:
        return None
    others = [Value(dtype, inputs[name].shape) for dtype in _USUAL if dtype != inputs[name].dtype]
    return next((f"passes with {name}={other}" for other in others if passes({**inputs, name: other})), None)
