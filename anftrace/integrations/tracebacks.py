"""Taking our frames out of Python's tracebacks."""

from __future__ import annotations

import os
from types import TracebackType

_HERE = os.path.dirname(__file__)
_TORCH_ENGINE = os.path.join(os.path.dirname(_HERE), "engines", "torch")
# What stands between the user's code and what it calls. Our other frames are those of a call to us.
_GO_BETWEENS = (_HERE, os.path.join(_TORCH_ENGINE, "following"), os.path.join(_TORCH_ENGINE, "eager"))


def hide_our_frames(error: BaseException) -> None:
    """In this error, and in all that Python prints with it."""
    pending, seen = [error], set()
    for each in pending:
        if id(each) not in seen:
            seen.add(id(each))
            BaseException.with_traceback(each, _without_ours(each.__traceback__))
            pending += [linked for linked in (each.__cause__, each.__context__) if linked is not None]
            pending += each.exceptions if isinstance(each, BaseExceptionGroup) else ()


def _without_ours(entry: TracebackType | None) -> TracebackType | None:
    kept: list[TracebackType] = []
    while entry is not None:
        if not entry.tb_frame.f_code.co_filename.startswith(_GO_BETWEENS):
            kept.append(entry)
        elif kept and kept[-1].tb_frame.f_code.co_name == "handle_torch_function":
            del kept[-2:]  # An operator handed its call over to us, and we call it once more.
        entry = entry.tb_next
    for outer, inner in zip(kept, [*kept[1:], None]):
        outer.tb_next = inner
    return kept[0] if kept else None
