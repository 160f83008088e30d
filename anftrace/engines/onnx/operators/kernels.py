"""What the installed onnxruntime lists of its kernels. A lookup is cheap, and says when to ask its loader."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from onnx import TensorProto

from anftrace.engines.onnx.ir.types import Type, spelling
from anftrace.engines.onnx.operators.schema import Signature

CPU = "CPUExecutionProvider"
_OPEN_ENDED = 2**31 - 1


class Registry(NamedTuple):
    runtime: str  # its name and version
    kernels: dict[tuple[str, str], list[Any]]  # by domain and operator
    newest_opsets: dict[str, int]  # in which any kernel begins, by domain


@functools.cache
def registry() -> Registry | None:
    """None without onnxruntime."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It uploads by default, from its import on.
    try:
        from onnxruntime import __version__
        from onnxruntime.capi._pybind_state import get_all_opkernel_def  # There is no public way.
    except ImportError:
        return None
    found = Registry(f"onnxruntime {__version__}", {}, {})
    for kernel in get_all_opkernel_def():
        domain = kernel.domain
        found.kernels.setdefault((domain, kernel.op_name), []).append(kernel)
        found.newest_opsets[domain] = max(found.newest_opsets.get(domain, 1), kernel.version_range[0])
    return found


def kernels_of(signature: Signature) -> list[Any]:
    """Those for this version of the operator. One with no last version serves only its first."""
    known = registry()
    return [
        kernel
        for kernel in (known.kernels.get((signature.domain, signature.name), ()) if known else ())
        for first, last in [kernel.version_range]
        if first == signature.version or first < signature.version <= last < _OPEN_ENDED
    ]


def providers(signature: Signature, inputs: Sequence[Type | None], outputs: Sequence[Type] = ()) -> set[str]:
    """The providers with a kernel for these types. What is unknown fits any kernel."""
    formals = [*map(signature.input, range(len(inputs))), *map(signature.output, range(len(outputs)))]
    given = [(f, t) for f, t in zip(formals, (*inputs, *outputs)) if t is not None and t.is_known]
    exact = [(formal.variable or formal.name, spelling(type_)) for formal, type_ in given]
    # onnxruntime casts operands of f16 by itself, where only the kernel for f32 exists.
    widened = exact
    if any(type_ and type_.dtype == TensorProto.FLOAT16 for type_ in inputs):
        widened = [(key, "tensor(float)" if text == "tensor(float16)" else text) for key, text in exact]
    return {
        kernel.provider
        for kernel in kernels_of(signature)
        if _takes(kernel, exact) or (kernel.provider == CPU and _takes(kernel, widened))
    }


def _takes(kernel: Any, types: Sequence[tuple[str, str]]) -> bool:
    allowed = kernel.type_constraints
    return all(key not in allowed or text in allowed[key] or "undefined" in text for key, text in types)
