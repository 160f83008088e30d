"""Standing in for a method of PyTorch's, where it offers no hook."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

_lock = threading.Lock()
_patches: dict[tuple[type, str], tuple[Any, list[Callable[..., Any]], bool]] = {}


@contextlib.contextmanager
def patched(owner: type, name: str, handler: Callable[..., Any]) -> Iterator[None]:
    """Calls of the method go to `handler(method, *args, **kwargs)`. Blocks may end in any order."""
    with _lock:
        if (owner, name) not in _patches:
            handlers: list[Callable[..., Any]] = []
            is_inherited = name not in vars(owner)
            method = getattr(owner, name) if is_inherited else vars(owner)[name]
            _patches[owner, name] = _stand_in(method, handlers), handlers, is_inherited
            setattr(owner, name, _patches[owner, name][0])
        stand_in, handlers, is_inherited = _patches[owner, name]
        handlers.append(handler)
    try:
        yield
    finally:
        with _lock:
            handlers.remove(handler)
            if not handlers:
                del _patches[owner, name]
                if vars(owner)[name] is stand_in:  # Under another's patch it stays, and only passes calls on.
                    setattr(owner, name, stand_in.__wrapped__)
                    if is_inherited:
                        delattr(owner, name)


def _stand_in(method: Any, handlers: list[Callable[..., Any]]) -> Any:
    @functools.wraps(method)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        call = method
        for handler in handlers:
            call = functools.partial(handler, call)
        return call(*args, **kwargs)

    return stand_in
