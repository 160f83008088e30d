"""Telling a limit of the fake run from a fault of the model, and lifting the everyday ones."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from anftrace.engines.torch import private
from anftrace.engines.torch.following.patching import patched
from anftrace.shapes import Clash

NO_DATA = "<no data>"  # how an unknown value is written; an error that quotes it comes of the fake run
_NEEDS_REAL_DATA = re.compile(
    r"(?i)fake ?tensor|meta tensor|meta kernel|fake impl|tensor subclasses|data pointer|"
    r"not compiled with|cuda|symint|symfloat|symbool|symbolic|unbacked|strides should be multiple|"
    r"data is not allocated|invalid python storage|WeakValueDictionary|" + NO_DATA
)
# How Python and PyTorch's parser of arguments name a class. They would say the same of a real tensor.
_MISUSE = re.compile(r"""['"]FakeTensor['"]|must be .*, not FakeTensor|FakeTensor doesn't define""")


class Beyond(Exception):
    """What can't be decided without the data."""


def is_beyond(error: BaseException) -> bool:
    """Whether an error, or one that it wraps, comes of the fake run and not of the model."""
    chain: list[BaseException] = [error]
    while (inner := chain[-1].__cause__) and inner not in chain:
        chain.append(inner)
    limits = (Beyond, MemoryError, *private.DEPENDS_ON_DATA, *private.BEYOND_FAKE_TENSORS)
    return any(
        isinstance(link, limits) or (not isinstance(link, Clash) and _NEEDS_REAL_DATA.search(_words(link)))
        for link in chain
    )


def _words(error: BaseException) -> str:
    """A call that fits no signature names its arguments' classes, and lists signatures that take `SymInt`."""
    if isinstance(error, TypeError) and "invalid combination of arguments" in str(error):
        return str(error).partition("but expected")[0].replace("FakeTensor", "Tensor")
    is_misuse = isinstance(error, TypeError | AttributeError) and _MISUSE.search(str(error))
    return str(error).replace("FakeTensor", "Tensor") if is_misuse else str(error)


@contextlib.contextmanager
def lifted(is_ours: Callable[[], bool]) -> Iterator[None]:
    """`is_ours` tells a call by the model from one in another thread."""
    has_saved = False

    def save(original: Any, *args: Any, **kwargs: Any) -> None:
        """Fake tensors have nothing to save, and a real checkpoint must not be overwritten."""
        nonlocal has_saved
        if is_ours():
            has_saved = True
        else:
            original(*args, **kwargs)

    def load(original: Any, *args: Any, **kwargs: Any) -> Any:
        if has_saved and is_ours():
            raise Beyond("a check saves nothing, so it can't load what the model saved")
        return original(*args, **kwargs)

    def swap(original: Any, old: torch.Tensor, new: torch.Tensor) -> None:
        """`Module.to` swaps the weights of a layer made in the run, but not while anything refers to them."""
        if is_ours() and isinstance(old, private.FakeTensor):
            old.data = new
        else:
            original(old, new)

    def written(_original: Any, number: torch.SymFloat, spec: str) -> str:
        """As in a log's `f"{loss.item():.3f}"`. A spec that no float takes still fails."""
        format(0.0, spec)
        return NO_DATA if spec else str(number)

    places: Any = [
        (torch, "save", save),
        (torch, "load", load),
        (torch.utils, "swap_tensors", swap),
        (torch.SymFloat, "__format__", written),
    ]
    with contextlib.ExitStack() as stack:
        for place in places:
            stack.enter_context(patched(*place))
        yield
