"""Every private name of PyTorch's that we use. A test fails when one moves."""

import sys
from types import FrameType
from typing import Any

import torch
from torch._C import DisableTorchFunction as no_function_modes
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    UnsupportedFakeTensorException,
    UnsupportedOperatorException,
)
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes as no_dispatch_modes
from torch.utils._pytree import tree_flatten, tree_map_only

__all__ = [
    "FakeTensor",
    "FakeTensorMode",
    "HigherOrderOperator",
    "OpOverload",
    "ShapeEnv",
    "no_dispatch_modes",
    "no_function_modes",
    "tree_flatten",
    "tree_map_only",
]

assume: Any = torch._check
DEPENDS_ON_DATA = (GuardOnDataDependentSymNode, DataDependentOutputException, DynamicOutputShapeException)
BEYOND_FAKE_TENSORS = (UnsupportedFakeTensorException, UnsupportedOperatorException)
NOISY_LOGGERS = (
    "torch._subclasses.fake_tensor",
    "torch.fx.experimental.symbolic_shapes",
    "torch.fx.experimental.recording",
    "torch.export",
)


def hooked_call() -> tuple[FrameType, dict[str, Any]]:
    """From a global pre-hook, which is given no keywords: the frame that calls `forward`, and those."""
    frame = sys._getframe(2)
    return frame, frame.f_locals.get("kwargs", {})


def hooked_error() -> BaseException | None:
    """From a global forward hook: the error that the module fails with, not one handled further out."""
    error = sys.exception()
    has_caught_it = error and error.__traceback__ and error.__traceback__.tb_frame is sys._getframe(2)
    return error if has_caught_it else None
