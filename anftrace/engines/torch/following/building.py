"""Where each module was built. Nothing here keeps a module alive."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from anftrace import Location
from anftrace.engines.torch.following.patching import patched
from anftrace.engines.torch.following.sites import is_users, live_sites
from anftrace.engines.torch.ir.graph import Site

_built: Any = WeakIdKeyDictionary()


def noting_builds() -> contextlib.AbstractContextManager[None]:
    """A block in which `built_at` learns of each module that is constructed."""
    return patched(nn.Module, "__init__", _note)


def built_at(module: nn.Module) -> Sequence[Site]:
    """The user's lines, innermost first. There are none for a copy, or for one built outside the block."""
    sites: Sequence[Site] = _built.get(module, ())
    return sites


def built_modules() -> list[nn.Module]:
    """Those that are still alive, oldest first."""
    return list(_built)


def constructing_sites(instance: object, frame: FrameType | None) -> list[Site]:
    """The user's lines from `frame` outwards, past the instance's own chain of `__init__` methods."""
    outside = frame
    while frame and (frame.f_code.co_name == "__init__" or not is_users((frame.f_code, 0))):
        code = frame.f_code
        if code.co_name == "__init__" and code.co_argcount:
            if frame.f_locals.get(code.co_varnames[0]) is not instance:
                break
            outside = frame.f_back
        frame = frame.f_back
    return list(filter(is_users, live_sites(outside, None)))


def place_of(location: Location) -> str:
    """For a note that has no room for the source line."""
    return f"{os.path.basename(location.file or '')}:{location.line}"


def _note(initialise: Any, module: nn.Module, /, *args: Any, **kwargs: Any) -> None:
    initialise(module, *args, **kwargs)
    if not torch.compiler.is_dynamo_compiling() and module not in _built:
        _built[module] = constructing_sites(module, sys._getframe(1))
