"""A run on fake tensors, which have types and no data."""

from __future__ import annotations

import contextlib
import logging
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import torch
from torch import nn

from anftrace import Value
from anftrace.engines.torch import private, rules
from anftrace.engines.torch.fakes import linear, rehearsal
from anftrace.engines.torch.fakes.constants import Constants
from anftrace.engines.torch.fakes.state import SavedState
from anftrace.engines.torch.following.recorder import Recorder
from anftrace.engines.torch.ir.graph import Call, Node, Wire, to_value
from anftrace.shapes import Clash

_REMEMBERED_NODES = 500_000
_CPU = torch.device("cpu")
_PACKED = {private.PACK, private.UNPACK, "gru", "lstm", "rnn_tanh", "rnn_relu"}
_NEEDS_REAL_DATA = re.compile(
    r"(?i)fake ?tensor|meta tensor|meta kernel|fake impl|tensor subclasses|data pointer|"
    r"not compiled with|cuda|symint|symfloat|symbool|symbolic|unbacked|strides should be multiple"
)


class Beyond(Exception):
    """What can't be decided without the data."""


class FakeRecorder(Recorder):
    """Each operator gets a fake twin in place of a real or meta tensor, so no weight is ever touched."""

    def __init__(self, root: Call, most_nodes: int | None = None) -> None:
        super().__init__(root, _REMEMBERED_NODES)
        self.mode = private.FakeTensorMode(shape_env=private.ShapeEnv(), allow_non_fake_inputs=True)
        self._most_nodes = most_nodes
        self.saved = SavedState()
        self.constants = Constants()
        self._twins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    @contextlib.contextmanager
    def faking(self) -> Iterator[None]:
        loggers = [(logger, logger.level) for logger in map(logging.getLogger, private.NOISY_LOGGERS)]
        try:
            for logger, _ in loggers:
                logger.setLevel(logging.CRITICAL)
            # A run that fails may leave gradients switched off.
            grad_mode = torch.set_grad_enabled(torch.is_grad_enabled())
            with warnings.catch_warnings(action="ignore"), grad_mode, self.mode:
                yield
        finally:
            self.saved.restore()
            for logger, level in loggers:
                logger.setLevel(level)

    def is_following(self) -> bool:
        # `torch.from_numpy` reaches the fake mode past us, and what that does next is no part of the model.
        return private.fake_mode() is self.mode and super().is_following()

    def fake(
        self,
        shape: Sequence[int],
        dtype: torch.dtype,
        strides: Sequence[int] | None = None,
        requires_grad: bool = False,
    ) -> torch.Tensor:
        with private.no_dispatch(), private.no_transforms(), private.no_function_modes():
            if strides is None:
                meta = torch.empty(shape, dtype=dtype, device="meta")
            else:
                meta = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
            return private.FakeTensor(self.mode, meta, _CPU, requires_grad=requires_grad)

    def input(self, name: str, spec: Value, dtype: torch.dtype, requires_grad: bool) -> torch.Tensor:
        tensor = self.fake([int(size or 0) for size in spec.shape or ()], dtype, None, requires_grad)
        self.introduce(tensor, "input", name)
        return tensor

    def stand_in(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self.stand_in, value))
        if not isinstance(value, torch.Tensor) or getattr(value, "fake_mode", None) is self.mode:
            return value
        if id(value) not in self._twins:
            is_plain = not nn.parameter.is_lazy(value) and value.layout == torch.strided
            if not is_plain or value.is_quantized or private.is_transformed(value):
                return value
            twin = self.fake(value.shape, value.dtype, value.stride(), value.requires_grad)
            self._twins[id(value)] = value, twin
            wire = self.tie(twin, self.wire(value))
            if type(value) is torch.Tensor and wire.node.op == "weight" and not value.requires_grad:
                self.constants.learn(twin, value)
        return self._twins[id(value)][1]

    def meet(self, module: nn.Module, path: str) -> None:
        self.saved.save(module)
        super().meet(module, path)

    def open_module(
        self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], base: FrameType
    ) -> None:
        super().open_module(module, args, kwargs, base)
        if isinstance(module, nn.modules.lazy.LazyModuleMixin) and module.has_uninitialized_params():
            self._materialise(module, args)

    def _materialise(self, module: Any, args: Sequence[Any]) -> None:
        """Give a lazy module weights on the meta device for this run; the saved state has its own."""
        named: list[tuple[str, Any]] = [
            *module.named_parameters(recurse=False),
            *module.named_buffers(recurse=False),
        ]
        with private.no_dispatch_modes():
            for name, tensor in named:
                kind: Any = type(tensor)
                blank = (
                    kind(device="meta", dtype=tensor.dtype)
                    if nn.parameter.is_lazy(tensor)
                    else tensor.to("meta")
                )
                setattr(module, name, blank)
            module.initialize_parameters(*args)
        for name, _ in named:
            self.introduce(getattr(module, name), "weight", f"{self.call.path}.{name}".lstrip("."))

    def execute(self, node: Node, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self._most_nodes and node.operands and len(self.recent) + _pieces(node) > self._most_nodes:
            raise Beyond("the run is too long")
        args = [self.stand_in(argument) for argument in args]
        kwargs = {key: self.stand_in(argument) for key, argument in kwargs.items()} if kwargs else kwargs
        self.saved.watch(node.sites, sys._getframe())
        if func is nn.functional.linear and not kwargs and linear.surely_fits(args):
            return linear.Linear.apply(*args, self.fake)  # type: ignore[no-untyped-call]
        if node.op == private.ALL_TRUE:
            return torch.tensor(True)
        if (answer := self.constants.answer(node, func, args)) is not None:
            return answer
        if node.op in ("zeros", "ones", "empty"):
            args = self.constants.as_sizes(args)
        if node.op in _PACKED and (result := self._packed(node, func, args)) is not None:
            return result
        if refusal := rehearsal.dtype_refusal(node, func, args, kwargs):
            raise refusal
        values = self.constants.operands(node, args, kwargs)
        result = self._on_fakes(node, func, args, kwargs)
        if values is not None:
            self.constants.compute(func, (args, kwargs), values, result)
        if node.op in ("__setitem__", "index_put", "index_put_"):
            self._check_stored(node, *args[:3], **kwargs)
        for lookup in self.constants.lookups(node, args):
            lookup.check(node)
        return result

    def _on_fakes(self, node: Node, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if node.op.endswith("grouped_mm") and args[0].dtype == args[1].dtype != torch.bfloat16:
            # Only the fake kernel insists on bfloat16.
            return func(args[0].bfloat16(), args[1].bfloat16(), *args[2:], **kwargs).to(args[0].dtype)
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            if (self.failure and self.failure[0] is error) or is_beyond(error):
                raise
            real = rehearsal.rehearse(node, func, args, kwargs)
            if real is True or isinstance(func, private.HigherOrderOperator):
                raise Beyond(str(error)) from error
            raise real or error from None
        if refusal := rehearsal.emptiness_refusal(node, func, args, kwargs, result):
            raise refusal
        return result

    def _packed(self, node: Node, func: Any, args: Sequence[Any]) -> Any:
        """Packed sequences have no fake kernels. Given the lengths, the real ones tell the types."""
        lengths = self.constants.value(args[1])
        if lengths is None or lengths.is_floating_point() or not rehearsal.is_affordable(node):
            return None
        reals = rehearsal.on_zeros(func, args, {}, {id(args[1]): lengths})
        results = []
        for real in reals:
            # A clone is no leaf, so it may be updated in place.
            results.append(self.fake(real.shape, real.dtype, None, real.requires_grad).clone())
            if not real.is_floating_point():
                self.constants.learn(results[-1], real)
        return tuple(results)

    def _check_stored(self, node: Node, target: Any, indices: Any, values: Any = None, **_: Any) -> None:
        """Fake tensors store values of any shape under a tensor index."""
        if isinstance(values, torch.Tensor):
            room = target[
                indices
                if node.op == "__setitem__"
                else tuple(slice(None) if i is None else i for i in indices)
            ]
            if clash := rules.misfit(
                to_value((values.dtype, values.shape)), to_value((room.dtype, room.shape)), node
            ):
                raise clash

    def cond(self, node: Node, condition: Any, then: Any, otherwise: Any, operands: Sequence[Any]) -> Any:
        """Both branches run. As in an export, they must agree on dtype and rank, but not on sizes."""
        results = [self.branch(node, function, operands) for function in (then, otherwise)]
        (first, layout), (second, other_layout) = map(private.tree_flatten, results)
        pairs = [
            (a, b)
            for a, b in zip(first, second)
            if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)
        ]
        wires = [(self.wire(a), self.wire(b)) for a, b in pairs]
        if layout != other_layout:
            node.args = [wire for pair in wires for wire in pair]
            raise Clash(
                f"the branches give different results: {len(first)} values vs {len(second)}",
                code="shape.join",
            )
        for (a, b), pair in zip(pairs, wires):
            both = " vs ".join(str(to_value(wire.type)) for wire in pair)
            if a.dtype != b.dtype or a.dim() != b.dim():
                node.args = pair
                facet: Any = "dtype" if a.dtype != b.dtype else "rank"
                code = "dtype.join" if facet == "dtype" else "shape.join"
                raise Clash(
                    f"the branches give different {facet}s: {both}", (0, facet), (1, facet), code=code
                )
        node.results = wires
        joined = iter([self._joined(a, b) for a, b in pairs])
        return private.tree_map_only(torch.Tensor, lambda _: next(joined), results[0])

    def _joined(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        def size(m: Any, n: Any) -> Any:
            if type(m) is type(n) is int and m == n:
                return m
            assert self.mode.shape_env is not None
            unknown = self.mode.shape_env.create_unbacked_symint()
            private.assume(unknown >= 0)
            return unknown

        return torch.empty([size(m, n) for m, n in zip(a.shape, b.shape)], dtype=a.dtype, requires_grad=False)


def _pieces(node: Node) -> int:
    """How many tensors an operator makes, if it cuts an axis into as many as fit."""
    match node.op, [*node.args, *node.kwargs.values()]:
        case "unbind", [Wire(type=(_, shape)), *dim]:
            length = 1
        case "split", [Wire(type=(_, shape)), int(length), *dim] if length > 0:
            pass
        case _:
            return 1
    axis = dim[0] if dim else 0
    size = shape[axis] if shape and type(axis) is int and -len(shape) <= axis < len(shape) else None
    return size // length if type(size) is int else 1


def is_beyond(error: BaseException) -> bool:
    """Whether an error, or one that it wraps, comes of the fake run and not of the model."""
    chain: list[BaseException] = [error]
    while (inner := chain[-1].__cause__) and inner not in chain:
        chain.append(inner)
    limits = (Beyond, MemoryError, *private.DEPENDS_ON_DATA, *private.BEYOND_FAKE_TENSORS)
    return any(
        isinstance(link, limits) or (not isinstance(link, Clash) and _NEEDS_REAL_DATA.search(str(link)))
        for link in chain
    )
