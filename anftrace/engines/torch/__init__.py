"""Check PyTorch models on fake tensors, and explain real runs that fail. PyTorch loads on first use."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager

from anftrace import Report
from anftrace._support.files import Path, require
from anftrace.checking.inputs import Inputs

__all__ = ["check", "snapshot", "trace"]


def check(target: object, inputs: Inputs = None, *, dims: Mapping[str, int] | None = None) -> Report:
    """Run a model on fake tensors, up to its first fault. The model comes back as it went in.

    The target is a module, a function, a class that takes no arguments, an exported program, a `.pt2` file
    or `"file.py:name"`, which imports and runs that file. Inputs are specs or examples.
    """
    require("torch", "torch")
    from anftrace.engines.torch import checking

    return checking.check(target, inputs, dims)


def snapshot(
    target: object, inputs: Inputs = None, *, around: str | None = None, dims: Mapping[str, int] | None = None
) -> Report:
    """The operators that a model runs on these inputs, to draw."""
    require("torch", "torch")
    from anftrace.engines.torch import checking

    return checking.snapshot(target, inputs, around, dims)


def trace(*, dump: Path | None = None) -> AbstractContextManager[None]:
    """A `with` block around eager code. An error that escapes it carries the report as a note."""
    require("torch", "torch")
    from anftrace.engines.torch.eager import Trace

    return Trace(dump)
