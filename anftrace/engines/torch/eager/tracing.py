"""`trace()`: a watch around one block or function."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from anftrace import explain, print_traceback
from anftrace._support.files import Path
from anftrace.engines.torch.eager.watching import Watch

Function = TypeVar("Function", bound=Callable[..., Any])


class Trace:
    def __init__(self, dump: Path | None, name: str | None = None) -> None:
        self._dump, self._name = dump, name
        self._watches: list[Watch] = []

    def __enter__(self) -> None:
        here = sys._getframe(1)
        watch = Watch(self._name or here.f_code.co_name, here.f_back)
        self._watches.append(watch.__enter__())

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        watch = self._watches.pop()
        watch.__exit__()
        watch.recorder.root.base = None  # A frame would keep the user's tensors alive.
        if error is not None:
            watch.explain(error, always=True)
        if (warnings := watch.warnings()).diagnostics:
            print_traceback(warnings)
        explain(dump=self._dump).__exit__(kind, error, traceback)

    def __call__(self, function: Function) -> Function:
        if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise TypeError(
                "trace() can't decorate a coroutine or a generator; use `with trace():` inside it"
            )

        @functools.wraps(function)
        def traced(*args: Any, **kwargs: Any) -> Any:
            with Trace(self._dump, getattr(function, "__name__", "call")):
                return function(*args, **kwargs)

        return cast(Function, traced)
