"""A run on fake tensors, which have types and no data."""

from __future__ import annotations

import contextlib
import logging
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import torch
from torch import nn

from anftrace.engines._shared.sizes import Clash
from anftrace.engines.torch import private, rehearsal, rules
from anftrace.engines.torch.graph import Call, Node, to_value
from anftrace.engines.torch.recorder import Recorder
from anftrace.engines.torch.state import SavedState

_REMEMBERED_NODES = 500_000
_CPU = torch.device("cpu")
_NEEDS_REAL_DATA = re.compile(
    r"(?i)fake ?tensor|meta tensor|meta kernel|fake impl|tensor subclasses|data pointer|"
    r"not compiled with|cuda|symint|symfloat|symbool|symbolic|unbacked|strides should be multiple"
)


class Beyond(Exception):
    """What can't be decided without the data."""


class FakeRecorder(Recorder):
    """Each operator gets a fake twin in place of a real or meta tensor, so no weight is ever touched."""

    def __init__(self, root: Call) -> None:
        super().__init__(root, _REMEMBERED_NODES)
        self.mode = private.FakeTensorMode(shape_env=private.ShapeEnv(), allow_non_fake_inputs=True)
        self.saved = SavedState()
        self._twins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    @contextlib.contextmanager
    def faking(self) -> Iterator[None]:
        loggers = [(logger, logger.level) for logger in map(logging.getLogger, private.NOISY_LOGGERS)]
        try:
            for logger, _ in loggers:
                logger.setLevel(logging.CRITICAL)
            with warnings.catch_warnings(action="ignore"), self.mode:
                yield
        finally:
            self.saved.restore()
            for logger, level in loggers:
                logger.setLevel(level)

    def fake(
        self, shape: Sequence[int], dtype: torch.dtype, strides: Sequence[int] | None = None
    ) -> torch.Tensor:
        with private.no_dispatch_modes():
            meta = torch.empty(shape, dtype=dtype, device="meta")
            meta = (
                meta if strides is None else torch.empty_strided(shape, strides, dtype=dtype, device="meta")
            )
            return private.FakeTensor(self.mode, meta, _CPU)

    def stand_in(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self.stand_in, value))
        if not isinstance(value, torch.Tensor) or getattr(value, "fake_mode", None) is self.mode:
            return value
        if id(value) not in self._twins:
            if nn.parameter.is_lazy(value) or value.layout != torch.strided or value.is_quantized:
                return value
            twin = self.fake(value.shape, value.dtype, None if value.is_contiguous() else value.stride())
            self._twins[id(value)] = value, twin.requires_grad_(value.requires_grad)
            self._tie(twin, self.wire(value))
        return self._twins[id(value)][1]

    def adopt(self, model: nn.Module, path: str = "") -> None:
        for module in model.modules():
            self.saved.save(module)
        super().adopt(model, path)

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
        args = [self.stand_in(argument) for argument in args]
        kwargs = {key: self.stand_in(argument) for key, argument in kwargs.items()} if kwargs else kwargs
        if refusal := rehearsal.dtype_refusal(node, func, args, kwargs):
            raise refusal
        if rules.plain_name(node.op) == "grouped_mm" and args[0].dtype == args[1].dtype != torch.bfloat16:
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
        if node.op in ("__setitem__", "index_put", "index_put_"):
            self._check_stored(node, *args[:3], **kwargs)
        return result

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
