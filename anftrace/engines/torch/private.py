"""Every private name of PyTorch's that we use. A test fails when one moves."""

import functools
import operator
import sys
from types import FrameType
from typing import Any

import torch
import torch._dynamo  # Loaded early, so that `torch.cond` and compiled models can be made to run eagerly.
from torch._C import DisableTorchFunction as no_function_modes
from torch._C import _DisableFuncTorch as no_transforms
from torch._C import _DisableTorchDispatch as no_dispatch
from torch._C._functorch import is_functorch_wrapped_tensor as is_transformed
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    UnsupportedFakeTensorException,
    UnsupportedOperatorException,
)
from torch._utils import ExceptionWrapper
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes as no_dispatch_modes
from torch.utils._pytree import keystr, tree_flatten, tree_map_only, tree_map_with_path
from torch.utils.data._utils import fetch, worker
from torch.utils.data._utils.fetch import _BaseDatasetFetcher as Fetcher
from torch.utils.data.dataloader import _BaseDataLoaderIter as LoaderIterator

__all__ = [
    "ExceptionWrapper",
    "FakeTensor",
    "FakeTensorMode",
    "Fetcher",
    "HigherOrderOperator",
    "LoaderIterator",
    "OpOverload",
    "ShapeEnv",
    "is_transformed",
    "keystr",
    "no_dispatch",
    "no_dispatch_modes",
    "no_function_modes",
    "no_transforms",
    "tree_flatten",
    "tree_map_only",
    "tree_map_with_path",
]

assume: Any = torch._check
mode_count = torch._C._len_torch_function_stack
mode_at = torch._C._get_function_stack_at
pop_mode, push_mode = torch._C._pop_torch_function_stack, torch._C._push_on_torch_function_stack
BOOKKEEPING = {
    "_set_grad_enabled",
    "_record_function_enter_new",
    "_record_function_exit",
    "_record_function_exit._RecordFunction",
}
is_exporting = functools.partial(getattr, torch.compiler, "_is_compiling_flag")
is_jit_tracing = torch._C._is_tracing
next_sequence = torch._C._autograd._get_sequence_nr
storage_id = torch._C._storage_id  # type: ignore[attr-defined]
LinAlgError = torch._C._LinAlgError  # type: ignore[attr-defined]
version = operator.attrgetter("_version")
TENSOR_TABLES = ("_parameters", "_buffers")
sequence_of = operator.methodcaller("_sequence_nr")  # of a gradient function
gradients_taken = operator.attrgetter("_input_metadata")
own_tensors = operator.attrgetter(*TENSOR_TABLES)
progress = operator.attrgetter("_dataset", "_num_yielded")  # of a loader's iterator
NEW_ITERATOR = "_get_iterator"  # a loader's method, which also starts the workers
FETCHING = fetch.__file__
COMPILED = "_orig_mod"  # where a compiled module keeps the original
ALL_TRUE = "_is_all_true"  # how distributions validate their arguments
PACK, UNPACK = "_pack_padded_sequence", "_pad_packed_sequence"
# Their real kernels take statistics of any length, and may then write past the end. So they can't be asked.
UNCHECKED_NORMS = {"_batch_norm_with_update", "_native_batch_norm_legit"}
NO_FORWARD = "_forward_unimplemented"
# These restate what was true at export, and would only hide the operator that really fails.
EXPORT_CHECKS = {"_assert_tensor_metadata", "_assert_scalar", "sym_constrain_range_for_size"}
_FAKE = torch._C._TorchDispatchModeKey.FAKE
DEPENDS_ON_DATA = (GuardOnDataDependentSymNode, DataDependentOutputException, DynamicOutputShapeException)
BEYOND_FAKE_TENSORS = (UnsupportedFakeTensorException, UnsupportedOperatorException)
NOISY_LOGGERS = (
    "torch._subclasses.fake_tensor",
    "torch.fx.experimental.symbolic_shapes",
    "torch.fx.experimental.recording",
    "torch.export",
)


def class_name(module: torch.nn.Module) -> str:
    is_scripted = isinstance(module, torch.jit.ScriptModule)
    return str(getattr(module, "original_name", "script")) if is_scripted else type(module).__name__


def forward_of(module: torch.nn.Module) -> Any:
    """The function in its class. TorchScript's classes raise when they are asked for it."""
    return None if isinstance(module, torch.jit.ScriptModule) else type(module).forward


def fake_mode() -> object:
    """The fake mode that is in force. There is none while it works out an operator's result."""
    return torch._C._get_dispatch_mode(_FAKE)


def is_autograd_plain() -> bool:
    """No `torch.func` transform, forward mode or checkpoint is in force."""
    return not (
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._autograd._top_saved_tensors_default_hooks(True)
    )


def hooked_keywords(caller: FrameType) -> dict[str, Any]:
    """A global pre-hook is given no keywords, but the frame that calls it has them."""
    keywords: dict[str, Any] = caller.f_locals.get("kwargs", {})
    return keywords


def hooked_error() -> BaseException | None:
    """From a global forward hook: the error that the module fails with, not one handled further out."""
    error = sys.exception()
    has_caught_it = error and error.__traceback__ and error.__traceback__.tb_frame is sys._getframe(2)
    return error if has_caught_it else None


def saved_by(function: Any) -> list[tuple[str, Any]]:
    """What a gradient function keeps: the attribute that checks and unpacks it, and the packed tensor."""
    found = []
    for name in dir(function):
        if name.startswith("_raw_saved_"):
            try:
                packed = getattr(function, name)
            except RuntimeError:  # A list of tensors can't be read once it is freed.
                continue
            reader = "saved_tensors" if forward_class(function) else name.removeprefix("_raw")
            found += [(reader, item) for item in (packed if isinstance(packed, tuple) else [packed])]
    return found


def forward_class(function: Any) -> Any:
    """The `autograd.Function` that a gradient function belongs to, if it is written in Python."""
    return getattr(function, "_forward_cls", None)


def fetched(frame: FrameType) -> tuple[Any, Any]:
    """From the frame of a loader's `fetch`: the dataset, and the indices of the batch."""
    return frame.f_locals["self"].dataset, frame.f_locals["possibly_batched_index"]


def send_worker_errors_as(wrapper: type[ExceptionWrapper]) -> None:
    vars(worker)["ExceptionWrapper"] = wrapper
