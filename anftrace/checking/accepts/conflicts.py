"""The error of a model whose conditions can't all hold."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from anftrace import Collector, resume
from anftrace.shapes import Condition
from anftrace.shapes.spelling import stated

_MOST_SHOWN = 3  # earlier places


def report_conflict(conflict: Sequence[Condition], collector: Collector) -> None:
    """An error at the last of the nodes, and a note at each of the others."""
    *earlier, last = conflict
    needs = [f"`{node_name(other)}` needs {stated(other.claim)}" for other in earlier[:_MOST_SHOWN]]
    more = " and more" if len(earlier) > _MOST_SHOWN else ""
    but = f", but {' and '.join(needs)}{more}" if earlier else ", which no size from 1 up meets"
    message = f"no size can run this model: this needs {stated(last.claim)}{but}"
    add_at(last, collector, message, code="size.conflict", notes=[last.complaint])
    for other in earlier[:_MOST_SHOWN]:
        message = f"this needs {stated(other.claim)}"
        add_at(other, collector, message, severity="note", code="size.conflict", notes=[other.complaint])


def add_at(condition: Condition, collector: Collector, message: str, **said: Any) -> None:
    """Add a diagnostic at a condition's node, with the origins of the sizes that it is about."""
    with resume(condition.frame) if condition.frame else contextlib.nullcontext():
        collector.add(message, blame=condition.blame, **said)


def node_name(condition: Condition) -> str:
    frame = condition.frame
    return frame.tracer.adapter.label(frame.obj, frame.ctx) if frame else "the model"
