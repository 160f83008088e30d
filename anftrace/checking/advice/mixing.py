"""Telling a change that mends a model from one that passes by mixing its samples."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

from anftrace.checking.advice.suspects import Suspect
from anftrace.checking.naming import Values
from anftrace.checking.protocol import Job, Tally


def mixes_samples(job: Job, suspects: Sequence[Suspect], inputs: Values) -> bool:
    """Whether an input whose batch went into the clash comes out as another number of samples.

    `[3,2,4]` fits a reshape to `[2,12]`, and is no fix: its three samples come out as two.
    """
    batched = [
        inputs[suspect.name].shape or () for suspect in suspects if _merges_its_batch(suspect, suspects)
    ]
    run = job.run(inputs, Tally()) if batched else None
    shapes = [value.shape for value in run.values().values() if value and value.shape] if run else []
    if not shapes or any(None in shape for shape in shapes):
        return False
    # The samples may have moved behind a time axis, or have been merged with the axes after them.
    counts = {size for shape in shapes for size in shape[: max(len(shape) - 1, 1)]}
    return any(
        counts.isdisjoint(itertools.accumulate(shape[:-1] or shape, operator.mul)) for shape in batched
    )


def _merges_its_batch(suspect: Suspect, suspects: Sequence[Suspect]) -> bool:
    axes = {axis for other in suspects if other.name == suspect.name for axis in other.axes}
    return 0 in axes and len(axes) > 1
