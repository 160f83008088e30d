"""Check PyTorch models on fake tensors, and explain real runs that fail. PyTorch loads on first use."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from anftrace import Report, checking
from anftrace._support.files import Path, require
from anftrace._support.python_files import is_python_target, parse_python, split_target
from anftrace.checking import Engine, Inputs, Job

if TYPE_CHECKING:
    from anftrace.engines.torch.eager.tracing import Trace

__all__ = ["check", "snapshot", "trace"]


class _TorchEngine(Engine):
    name = "torch"
    suffixes = (".pt2",)

    def claims(self, target: str) -> bool:
        return _imports_torch(target) if is_python_target(target) else super().claims(target)

    @contextlib.contextmanager
    def open(self, target: object) -> Iterator[Job]:
        require("torch", "torch")
        from anftrace.engines.torch.job import TorchJob
        from anftrace.engines.torch.targets import opened

        with opened(target) as model:
            yield TorchJob(model)


def _imports_torch(target: str) -> bool:
    for node in ast.walk(parse_python(split_target(target)[0])[1]):
        modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        modules += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
        if any(module.startswith(("torch", "transformers", "timm")) for module in modules):
            return True
    return False


ENGINE = _TorchEngine()


def check(target: object, inputs: Inputs = None, *, dims: Mapping[str, int] | None = None) -> Report:
    """Run a model on fake tensors, up to its first fault. The model comes back as it went in.

    The target is a module, a function, a class that takes no arguments, an exported program, a `.pt2` file
    or `"file.py:name"`, which imports and runs that file. Inputs are specs or examples.
    """
    return checking.check(target, inputs, dims=dims, engine=ENGINE)


def snapshot(
    target: object, inputs: Inputs = None, *, around: str | None = None, dims: Mapping[str, int] | None = None
) -> Report:
    """The operators that a model runs on these inputs, to draw."""
    return checking.snapshot(target, inputs, around=around, dims=dims, engine=ENGINE)


def trace(*, dump: Path | None = None) -> Trace:
    """A `with` block or decorator for eager code. An error that escapes carries the report as a note."""
    require("torch", "torch")
    from anftrace.engines.torch.eager.tracing import Trace

    return Trace(dump)
