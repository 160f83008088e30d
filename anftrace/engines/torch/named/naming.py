"""A fake run in which the rules follow named sizes, beside the numbers that PyTorch works with.

A rule counts only where PyTorch agrees with it at those numbers. Elsewhere the result's sizes are unknown.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from anftrace import Value
from anftrace.engines.torch import private, rules
from anftrace.engines.torch.fakes.lookups import extremes, lookups
from anftrace.engines.torch.fakes.measuring import MeasuringRecorder
from anftrace.engines.torch.following.recorder import COMPOSITES
from anftrace.engines.torch.following.sites import live_sites
from anftrace.engines.torch.ir.graph import Call, Node, Wire, integers_in
from anftrace.engines.torch.ir.route import Route, note_escape, unheard
from anftrace.engines.torch.named.spans import Span, span_of
from anftrace.shapes import Clash, Conditions, Dim, Shape, Size, axes_of, holds, require

_SLICES = ("__getitem__", "slice", "narrow")
_QUERIES = {"size", "numel", "stride", "is_contiguous"}


class NamingRecorder(MeasuringRecorder):
    def __init__(self, root: Call, route: Route, sizes: Mapping[Any, Dim]) -> None:
        """`sizes` has what each name in the inputs stands for."""
        super().__init__(root)
        self.route, self._sizes = route, sizes
        route.python_line = self._python_line
        self._varying: dict[Node, Span | None] = {}  # nodes whose values are known, and depend on names

    def input(self, name: str, spec: Value, dtype: torch.dtype, requires_grad: bool) -> torch.Tensor:
        tensor = super().input(name, self.route.filled(spec, self._sizes), dtype, requires_grad)
        self.wire(tensor).node.named = [[Size(self._sizes.get(dim, dim)) for dim in spec.shape or ()]]
        return tensor

    @contextlib.contextmanager
    def _python_line(self) -> Iterator[None]:
        node = Node("if", self.call)
        node.sites = live_sites(sys._getframe(), self.call.base)
        with self.tracer.enter_node(node):
            yield

    def measured(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Any:
        name = getattr(func, "__name__", "")
        if name == "numel" and type(result) is int:
            return math.prod(self.sizes_of(args[0]))
        if name == "__len__":
            note_escape(axes_of(0, self.wire(args[0]).value.shape)[0])
        return super().measured(func, args, kwargs, result)

    def execute(self, node: Node, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if node.op in COMPOSITES or node.op.startswith("wrap_with_"):  # The operators inside speak for it.
            return super().execute(node, func, args, kwargs)
        try:
            with unheard():
                result = super().execute(node, func, args, kwargs)
        except Exception as error:
            self.route.is_doomed = rules.is_about_dtypes(error) or not self._has_names(node)
            try:
                self._apply_rule(node, args)
            except Clash:
                self.route.is_doomed = True
            raise
        self.route.is_doomed = False
        if self._has_names(node) and node.op not in _QUERIES:
            with private.no_function_modes():
                self._follow(node, args, result)
        return result

    def apply(self, node: Node, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """An exported program has nodes that read sizes and do sums with them."""
        if node.op == "sym_size":
            return self.sizes_of(args[0])[args[1]]
        if node.recorded and not isinstance(func, private.OpOverload | private.HigherOrderOperator):
            return func(*args, **kwargs)
        return super().apply(node, func, args, kwargs)

    def cond(self, node: Node, condition: Any, then: Any, otherwise: Any, operands: Sequence[Any]) -> Any:
        result = super().cond(node, condition, then, otherwise, operands)
        shapes = [[axes_of(0, wire.value.shape) for wire in pair] for pair in node.results]
        node.named = [
            [Size(a.value if a.value == b.value else None) for a, b in zip(*pair)] for pair in shapes
        ]
        return result

    def check_unpadded(self, node: Node, args: Sequence[Any]) -> None:
        """Numbers that break the condition must fail, so that others are tried."""
        known = set(self.route.conditions.found)
        super().check_unpadded(node, args)
        for claim, condition in self.route.conditions.found.items():
            if claim not in known and not self.route.meets(claim):
                raise Clash(condition.complaint, code=condition.code)

    def _has_names(self, node: Node) -> bool:
        if any(integer.size.number is None for integer in integers_in(node)):
            return True
        return any(wire.node in self._varying or _is_named(wire) for wire in node.operands)

    def _follow(self, node: Node, args: Sequence[Any], result: Any) -> None:
        results = result if isinstance(result, list | tuple) else (result,)
        tensors = [tensor for tensor in results if isinstance(tensor, torch.Tensor)]
        found = self.route.conditions.found
        before = len(found)
        try:
            shapes = self._apply_rule(node, args)
        except Clash:
            shapes = None
        new = list(itertools.islice(found, before, None))
        if shapes:  # The last shape is also that of any further results.
            shapes = [shapes[min(index, len(shapes) - 1)] for index in range(len(tensors))]
        if shapes is None or not all(map(self.route.meets, new)) or not self._agree(shapes, tensors):
            for claim in new:
                if claim not in self.route.forks:
                    del found[claim]
            shapes = [[Size(None) for _ in tensor.shape] for tensor in tensors]
            Conditions.note_gap()
            if result is not None and not isinstance(result, torch.Tensor):  # Python can count or read it.
                self.route.lose()
        elif node.op == "view" and node.operands[0].node.op in _SLICES:
            Conditions.note_gap()  # A slice that takes all at these numbers may leave holes at others.
        node.named = shapes
        if tensors and self.values.get(tensors[:1]):
            self._varying[node] = span_of(node, self._spans(node, args))

    def _agree(self, shapes: Sequence[Shape], tensors: Sequence[torch.Tensor]) -> bool:
        return len(shapes) == len(tensors) and all(
            len(shape) == tensor.dim()
            and all(
                size.value is None or (type(real) is int and self.route.number(size.value) == real)
                for size, real in zip(shape, tensor.shape)
            )
            for shape, tensor in zip(shapes, tensors)
        )

    def _apply_rule(self, node: Node, args: Sequence[Any]) -> Sequence[Shape] | None:
        shapes = rules.apply(node)
        for lookup in lookups(self.values, node, self.stand_in(list(args))):
            index = node.operands[lookup.indices].node
            span = self._varying.get(index, Span(Size(lookup.least), Size(lookup.most)))
            rows = axes_of(lookup.table, node.operands[lookup.table].value.shape)[lookup.axis]
            if span is None:
                Conditions.note_gap()
                continue
            ends = [(span.most, lookup.most, span.most < rows)]
            ends += [(span.least, lookup.least, (span.least + rows if lookup.wraps else span.least) >= 0)]
            for end, reached, fits in ends:
                if self.route.number(end.value) == reached:
                    complaint = f"row {end} is looked up, but the table has {rows} rows"
                    require(fits, complaint, end, rows, code=lookup.code)
                elif not holds(fits):  # The span is wider than the values, so it can only clear them.
                    Conditions.note_gap()
        return shapes

    def _spans(self, node: Node, args: Sequence[Any]) -> dict[Node, Span | None]:
        spans = {}
        for wire, argument in zip(node.args, args):
            if isinstance(wire, Wire):
                ends = extremes(self.values, self.stand_in(argument))
                spans[wire.node] = self._varying.get(wire.node, ends and Span(*map(Size, ends)))
        return spans


def _is_named(wire: Wire) -> bool:
    return bool(wire.node.named) and any(size.number is None for size in wire.node.named[wire.output])
