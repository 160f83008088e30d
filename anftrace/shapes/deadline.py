"""A time limit on algebra. Some models tie their sizes up in formulas that grow without end."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from contextvars import ContextVar

_deadline: ContextVar[float] = ContextVar("anftrace_deadline", default=math.inf)


class Overtime(BaseException):
    """Like Ctrl-C, it must get past a model's own `except Exception`."""


@contextlib.contextmanager
def within(seconds: float) -> Iterator[None]:
    """A block that raises `Overtime` if it still works on named sizes after this much processor time."""
    token = _deadline.set(min(_deadline.get(), time.process_time() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def mind_the_time() -> None:
    if (deadline := _deadline.get()) < math.inf and time.process_time() > deadline:
        raise Overtime
