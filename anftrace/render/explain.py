"""Putting a report where a person looks when an error comes out."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any, Self, TextIO, TypeVar, cast, overload

from anftrace.info.text import message_of
from anftrace.render.files import dump as dump_report
from anftrace.render.text import format_text
from anftrace.report.capture import capture
from anftrace.report.report import Report

_Function = TypeVar("_Function", bound=Callable[..., Any])
_EXPLAINED = "_anftrace_explained"


class explain:
    """As a `with` block or a decorator: add the report to an escaping error as a note, once.

    With `dump`, the report is written to that file too. An error from outside any frame passes untouched.
    """

    @overload
    def __new__(cls, function: _Function, /) -> _Function: ...  # type: ignore[misc]
    @overload
    def __new__(cls, /, *, dump: str | os.PathLike[str] | None = None) -> Self: ...
    def __new__(cls, function: Any = None, /, *, dump: str | os.PathLike[str] | None = None) -> Any:
        """A bare `@explain` gives the wrapped function."""
        if function is not None and not callable(function):
            raise TypeError("explain takes a function to decorate; name a file with dump=")
        return super().__new__(cls) if function is None else cls(dump=dump)(function)

    def __init__(self, *_: Any, dump: str | os.PathLike[str] | None = None) -> None:
        self._path = dump

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if not isinstance(error, Exception) or (_EXPLAINED in vars(error) and self._path is None):
            return
        notes = []
        try:
            report = capture(error)
            if not any(diagnostic.node for diagnostic in report.diagnostics):
                return
            if _EXPLAINED not in vars(error):
                notes.append(format_text(report).rstrip("\n"))
            if self._path is not None:
                dump_report(report, self._path)
        except Exception as problem:  # The user's error must come out, whatever happens to its report.
            notes.append(f"anftrace: {message_of(problem)}")
        # Through `vars`, because a frozen exception refuses `add_note`.
        vars(error).update({"__notes__": [*getattr(error, "__notes__", ()), *notes], _EXPLAINED: True})

    def __call__(self, function: _Function) -> _Function:
        def plain(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            with self:
                return (yield from function(*args, **kwargs))

        wrapper: Callable[..., Any] = plain
        if inspect.iscoroutinefunction(function):
            wrapper = coroutine
        elif inspect.isgeneratorfunction(function):
            wrapper = generator
        return cast(_Function, functools.wraps(function)(wrapper))


def print_traceback(error: BaseException | Report | None = None, *, file: TextIO | None = None) -> None:
    """Print a report, or that of `error`, to `file` (standard error), in colour on a terminal.

    By default that is the error being handled, or else the live stack.
    """
    file = sys.stderr if file is None else file
    report = error if isinstance(error, Report) else capture(sys.exception() if error is None else error)
    text = format_text(report, color=_wants_colour(file))
    encoding = getattr(file, "encoding", None) or "utf-8"
    file.write(text.encode(encoding, "backslashreplace").decode(encoding))


def _wants_colour(file: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return hasattr(file, "isatty") and file.isatty() and os.environ.get("TERM") != "dumb"
