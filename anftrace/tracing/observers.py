"""Profilers and sinks that are told what the hooks see."""

import contextlib
import threading
import warnings

from anftrace.info.errors import TraceWarning
from anftrace.info.text import message_of

_everyone: list["Observation"] = []
# Changed in place, so that the hooks test it with one global lookup.
frame_watchers: list["Observation"] = []
_lock = threading.Lock()


class Observation:
    """An attached observer. `close`, or the end of a `with` block, detaches it."""

    def __init__(self, observer: object) -> None:
        self.observer = observer
        self.has_failed = False

    def close(self) -> None:
        with _lock, contextlib.suppress(ValueError):
            _everyone.remove(self)
            frame_watchers.remove(self)

    def __enter__(self) -> "Observation":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def observe(observer: object) -> Observation:
    """Tell `observer` what happens in every thread, until the result is closed.

    It may have any of `on_enter(frame)`, `on_leave(frame, error)` and `on_diagnostic(diagnostic)`. One
    that raises is warned of once, and never disturbs the engine.
    """
    if not any(hasattr(observer, name) for name in ("on_enter", "on_leave", "on_diagnostic")):
        raise TypeError("an observer needs an on_enter, on_leave or on_diagnostic method")
    observation = Observation(observer)
    with _lock:
        _everyone.append(observation)
        if hasattr(observer, "on_enter") or hasattr(observer, "on_leave"):
            frame_watchers.append(observation)
    return observation


def is_observed() -> bool:
    return bool(_everyone)


def notify(event: str, *arguments: object) -> None:
    for observation in tuple(_everyone):
        try:
            if method := getattr(observation.observer, event, None):
                method(*arguments)
        except Exception as error:
            if not observation.has_failed:
                observation.has_failed = True
                name = type(observation.observer).__name__
                # Where warnings are errors, this one still must not reach the engine.
                with contextlib.suppress(TraceWarning):
                    warnings.warn(f"{name}.{event} raised: {message_of(error)}", TraceWarning, stacklevel=3)
