"""Check ONNX models without running them. The onnx package loads on first use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from anftrace import Report
from anftrace.engines._shared.files import Path, require
from anftrace.engines._shared.inputs import Inputs

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["check"]


def check(
    target: Path | ModelProto, inputs: Inputs = None, *, dims: Mapping[str, int] | None = None
) -> Report:
    """Infer a `.onnx` or `.onnxtxt` file, or a loaded model. `dims` gives numbers to named sizes."""
    require("onnx", "onnx")
    from anftrace.engines.onnx import checking

    return checking.check(target, inputs, dims)
