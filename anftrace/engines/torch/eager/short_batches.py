"""A failure whose size comes from the short batch that ends an epoch."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from anftrace import Ref
from anftrace.engines.torch.eager.live import Failure
from anftrace.engines.torch.eager.loaders import Batch
from anftrace.engines.torch.eager.reading import ReadingAdapter
from anftrace.engines.torch.eager.witness import Finding, Witness
from anftrace.engines.torch.following.building import place_of
from anftrace.engines.torch.following.sites import locate
from anftrace.engines.torch.ir.graph import Node


class ShortBatches(Witness):
    def explain(self, error: BaseException, failure: Failure, finding: Finding) -> None:
        blame: list[Any] = list(finding.blame)
        if not blame and re.search(r"(?i)size|shape|dimension|0-d", str(error)):
            blame = [(index, "rank") for index in range(len(finding.node.operands))]
        for batch, axis in _batch_axes(finding.node, blame):
            if count := _short_count(batch, axis):
                return _tell(batch, count, finding)


def _batch_axes(node: Node, blame: list[Any]) -> Iterator[tuple[Batch, int]]:
    """The axes of batches that the blamed facets were computed from."""
    adapter, seen = ReadingAdapter(), set()
    pending = [(node, source, facet) for source, facet in blame]
    for user, source, facet in pending:
        ref = adapter.reference(user.operands[source]) if isinstance(source, int) else source
        ref = ref if isinstance(ref, Ref) else Ref(ref)
        maker: Node = ref.node
        if (maker, ref.output, facet) in seen or facet == "dtype":
            continue
        seen.add((maker, ref.output, facet))
        if facet == "count":
            pending += [(user, ref, axis) for axis in range(len(maker.outputs[ref.output][1] or ()))]
        elif isinstance(maker, Batch):
            yield from [(maker, facet)] if isinstance(facet, int) else []
        else:
            if maker.op == "squeeze" and maker.operands:  # It takes the axis of a batch of one with it.
                before, after = maker.operands[0].type[1] or (), maker.outputs[0][1] or ()
                if tuple(before[:1]) == (1,) != tuple(after[:1]):
                    pending.append((maker, 0, 0))
            origin = adapter.origin(ref, facet)
            pending += [(maker, *item) for item in (origin.sources if origin else ())]
            if facet == "rank" and maker.operands:
                pending.append((maker, 0, facet))


def _short_count(batch: Batch, axis: int) -> int | None:
    """The number of samples, if this axis counts them and they don't fill the batch."""
    loading, shape = batch.loading, list(batch.outputs[0][1] or ())
    if not loading.batch_size or shape[axis] >= loading.batch_size:
        return None
    if loading.is_stacked:
        return shape[0] if axis == 0 else None
    is_rest = loading.samples == batch.number * loading.batch_size + shape[axis]
    return shape[axis] if is_rest and shape.index(shape[axis]) == axis else None


def _tell(batch: Batch, count: int, finding: Finding) -> None:
    loading, size = batch.loading, batch.loading.batch_size or 1
    total = loading.samples or (None if loading.has_workers else batch.number * size + count)
    if total is None:
        text = f"a worker's last batch has {count} of {size} samples"
    elif total < size:
        text = f"the loader's {total} samples don't fill one batch of {size}"
    else:
        arithmetic = f"{total} = {total // size} x {size} + {count}"
        text = f"the last batch has {count} of {size} samples, since {arithmetic}"
    location = locate(loading.built)
    if location and finding.blame:  # The size's origin shows the line already.
        finding.notes.append(f"{text} (the loader is built at {place_of(location)})")
    else:
        finding.notes.append((text, location) if location else text)
    if batch.number:  # The full batches before it have passed.
        finding.help = "`drop_last=True` makes the loader leave out the short batch"
