"""One code for one kind of fault, whatever a library calls the operator."""

import re

_FAMILIES = {
    "attention": r".*attention.*",
    "concat": r"cat|concatenat(e|ion)",
    "conv": r"(depthwise|transpose|qlinear|fused)?conv(olution|integer|transpose)?([123]d)?(transpose)?",
    "loss": r".*loss|.*crossentropy.*",
    "matmul": r"b?mm|addmm|dense|dot|fullyconnected|gemm|linear|(batch|fused|qlinear)?matmul(integer)?",
    "norm": r".*norm(alization)?([123]d)?",
    "pool": r".*pool([123]d)?",
    "reshape": r"view",
    "rnn": r".*lstm|gru",
    "transpose": r"permute",
}


def operator_code(op: str, kind: str = "shape") -> str:
    """`shape.matmul` for ONNX's `Gemm`, PyTorch's `linear` and TFLite's `FULLY_CONNECTED`."""
    name = op.lower()
    found = (family for family, names in _FAMILIES.items() if re.fullmatch(names, name.replace("_", "")))
    return f"{kind}.{next(found, name)}"
