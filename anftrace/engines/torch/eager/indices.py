"""An index, a label or a probability out of range: the value, the limit, and where each came from."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from anftrace.engines.torch import rules
from anftrace.engines.torch.eager.history import COPIES, RESHAPES, name_of, note_at
from anftrace.engines.torch.eager.live import Failure
from anftrace.engines.torch.eager.witness import Finding, Witness
from anftrace.engines.torch.ir.graph import Node, Wire

_ABOUT_RANGE = re.compile(r"out of (range|bounds|DATA)|valid range|Class values must|between 0 and 1")
_ALONG_AN_AXIS = {"gather", "scatter", "scatter_add", "scatter_reduce", "index_select", "index_add"}
_ALONG_AN_AXIS |= {"index_copy", "index_fill", "index_reduce"}
_KEEP_VALUES = {*COPIES, *RESHAPES, "getitem", "stack", "cat", "t", "T", "transpose", "permute", "expand"}
_KEEP_VALUES.add("batch")  # of a loader
_KEEP_VALUES |= {"repeat", "split", "chunk", "unbind", "index_select", "gather", "narrow", "expand_as"}


class Range(NamedTuple):
    """What the elements of `values` must lie in. The limit is an axis of `table`, if there is one."""

    noun: str
    values: Any
    low: int
    high: int
    room: str
    table: torch.Tensor | None = None
    axis: int = 0
    ignored: int | None = None


class Indices(Witness):
    def explain(self, error: BaseException, failure: Failure, finding: Finding) -> None:
        if "device-side assert" in str(error):  # The device can't be read, and reports late.
            finding.help = "an earlier operator may be at fault; a run on the CPU shows which, and the value"
        elif _ABOUT_RANGE.search(str(error)):
            op = rules.plain_name(failure.node.op)
            any(self._tell(span, finding) for span in _ranges(op, failure.args, failure.kwargs))

    def _tell(self, span: Range, finding: Finding) -> bool:
        values = torch.as_tensor(span.values).detach()
        if values.device.type != "cpu":
            return False
        counted = (
            torch.ones_like(values, dtype=torch.bool) if span.ignored is None else values != span.ignored
        )
        wide = values if values.is_floating_point() else values.long()
        outside = counted & ~((wide >= span.low) & (wide <= span.high))
        if not outside.any():
            return False
        place = [int(i) for i in torch.unravel_index(outside.flatten().byte().argmax(), values.shape or (1,))]
        value = _shown(values[tuple(place[: values.dim()])])
        finding.code, finding.notes = "index.range", []
        allowed = f"{span.low} to {span.high}" if span.high >= span.low else "none"
        finding.message = f"{span.noun} {value} is out of range: {span.room} ({allowed})"
        least, most = wide[counted].min(), wide[counted].max()
        if values.numel() > 1:
            finding.notes.append(
                f"{int(outside.sum())} of {values.numel()} values out of range, the first at {place}; "
                f"they run from {_shown(least)} to {_shown(most)}"
            )
        if isinstance(span.values, torch.Tensor):
            maker = _maker(self.recorder.wire(span.values)).node
            if maker.sites:
                how = "passes through" if maker.operands and _keeps_values(maker.op) else "comes from"
                finding.notes.append(note_at(maker, f"the {span.noun} {value} {how} `{name_of(maker)}`"))
        if span.table is not None:
            table = self.recorder.wire(span.table)
            finding.blame = [(finding.node.operands.index(table), span.axis)]
            # The size's own story shows where it last moved, which is the layer's call.
            if (setter := _setter(table, span.axis)).op == "weight" and setter is not table.node:
                built = note_at(setter, f"the limit is set by the layer of `{setter.name}`, built here")
                finding.notes += [built] if setter.sites else []
        if span.noun == "label" and least >= 1 and most == span.high + 1:
            finding.help = "labels count from 0; if these count from 1, subtract 1"
        return True


def _shown(value: torch.Tensor) -> str:
    return f"{value.item():.8g}" if value.is_floating_point() else str(value.item())


def _setter(wire: Wire, axis: int) -> Node:
    """The node that an axis has its size from, unchanged."""
    while origin := rules.origin(wire.node, wire.output, axis):
        operand, facet = origin.sources[0] if origin.sources else (None, None)
        if wire.node.op in RESHAPES and _keeps_last_axis(wire, axis):  # as `logits.view(-1, classes)` does
            operand, facet = 0, len(wire.node.operands[0].type[1] or ()) - 1
        elif origin.formula or type(operand) is not int or type(facet) is not int:
            break
        wire, axis = wire.node.operands[operand], facet
    return wire.node


def _keeps_last_axis(reshaped: Wire, axis: int) -> bool:
    before, after = reshaped.node.operands[0].type[1] or (), reshaped.type[1] or ()
    return tuple(before[-1:]) == tuple(after[axis:])


def _keeps_values(op: str) -> bool:
    return rules.plain_name(op) in _KEEP_VALUES


def _maker(wire: Wire) -> Wire:
    """Back through the operators that only pick or rearrange, as far as the values have one source."""
    while _keeps_values(wire.node.op) and (operands := wire.node.operands):
        if wire.node.op in ("stack", "cat"):
            # A batch is often rows of one tensor.
            rows = [w.node.operands[0] if w.node.op == "__getitem__" and w.node.args else w for w in operands]
            operands = rows if len({row.node for row in rows}) == 1 else []
        if not operands or not operands[0].node.sites:
            break
        wire = operands[0]
    return wire


def _ranges(op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Range]:
    def given(position: int, name: str, default: Any = None) -> Any:
        return args[position] if position < len(args) else kwargs.get(name, default)

    first = given(0, "input")
    if op in ("cross_entropy", "nll_loss", "multi_margin_loss"):
        axis = int(first.dim() > 1)
        count, ignored = first.shape[axis], kwargs.get("ignore_index")
        yield Range(
            "label", given(1, "target"), 0, count - 1, f"there are {count} classes", first, axis, ignored
        )
    elif op in ("embedding", "embedding_bag"):
        table, index = (first, args[1]) if first.is_floating_point() else (given(1, "weight"), first)
        yield Range("index", index, 0, len(table) - 1, f"the embedding has {len(table)} rows", table)
    elif op == "one_hot":
        count = given(1, "num_classes", -1)
        room = "classes count from 0" if count == -1 else f"`num_classes` is {count}"
        yield Range("label", first, 0, max(int(first.max()), 0) if count == -1 else count - 1, room)
    elif op == "binary_cross_entropy":
        yield Range("input", first, 0, 1, "it must be a probability")
        yield Range("target", given(1, "target"), 0, 1, "it must be a probability")
    elif op == "take":
        count = first.numel()
        yield Range("index", given(1, "index"), -count, count - 1, f"there are {count} elements")
    elif op in _ALONG_AN_AXIS:
        axis = range(first.dim())[given(1, "dim")]
        yield _along(first, axis, given(2, "index"), wraps=op == "index_fill")
    elif op in ("getitem", "setitem", "index_put"):
        yield from _subscripts(first, args[1] if isinstance(args[1], tuple) else (args[1],))


def _along(table: torch.Tensor, axis: int, index: Any, *, wraps: bool) -> Range:
    size = table.shape[axis]
    return Range("index", index, -size if wraps else 0, size - 1, f"axis {axis} has size {size}", table, axis)


def _subscripts(table: torch.Tensor, keys: Sequence[Any]) -> Iterator[Range]:
    arrays = [
        None if key is None or key is ... or isinstance(key, slice) else torch.as_tensor(key) for key in keys
    ]
    masks = {
        i: a.dim() for i, a in enumerate(arrays) if a is not None and a.dtype in (torch.bool, torch.uint8)
    }
    widths = [masks.get(i, int(key is not None and key is not ...)) for i, key in enumerate(keys)]
    axis = 0
    for i, key in enumerate(keys):
        # The rules explain a plain integer, and know which size it was read from.
        if arrays[i] is not None and i not in masks and not isinstance(key, int):
            yield _along(table, axis, key, wraps=True)
        axis += table.dim() - sum(widths) if key is ... else widths[i]
