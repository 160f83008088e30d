"""What ONNX or onnxruntime says against a node, as a clash with blame."""

from __future__ import annotations

import re
from collections.abc import Sequence

from anftrace import Facet
from anftrace.engines.onnx.ir.types import Type
from anftrace.shapes import Clash, operator_code


def in_our_words(complaint: str, name: str, inputs: Sequence[Type | None]) -> Clash:
    """Their rules name no operand, so blame those that the complaint can be about."""
    reason = re.sub(r"\[\w+Error\] ?|\(op_type:[^)]*\): ?", "", complaint).strip().split("\n")[0].rstrip(".")
    given = [(index, type_) for index, type_ in enumerate(inputs) if type_ is not None]
    kind = "dtype" if "[TypeInferenceError]" in complaint else "shape"
    blame: list[tuple[int, Facet]] = [(index, "dtype") for index, _ in given]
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
    message = f"{name} can't take {operands}: {reason}"
    return Clash(message, *blame[:4], code=operator_code(name, kind))
