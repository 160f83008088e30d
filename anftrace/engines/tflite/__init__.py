"""Check TFLite models on the real LiteRT interpreter, which runs in a child process."""

from __future__ import annotations

from collections.abc import Mapping

from anftrace import Report
from anftrace._support.files import Path, require
from anftrace.checking.inputs import Inputs

__all__ = ["check", "snapshot"]


def check(target: Path | bytes, inputs: Inputs = None, *, dims: Mapping[str, int] | None = None) -> Report:
    """Prepare a `.tflite` file, or a converter's bytes, with the built-in kernels and then with XNNPACK.

    Inputs go by tensor or signature name. `dims` gives numbers to the sizes that the specs name.
    """
    require("tflite", "ai_edge_litert")
    from anftrace.engines.tflite import checking

    return checking.check(target, inputs, dims)


def snapshot(
    target: Path | bytes,
    inputs: Inputs = None,
    *,
    around: str | None = None,
    dims: Mapping[str, int] | None = None,
) -> Report:
    """The graph with its propagated shapes and XNNPACK's partitions. It also names the faults, if any."""
    require("tflite", "ai_edge_litert")
    from anftrace.engines.tflite import checking

    return checking.snapshot(target, inputs, around, dims)
