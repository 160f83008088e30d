"""The stack and its hooks.

Frames link to their parents and one `ContextVar` holds the innermost, so each thread and each asyncio
task has a stack of its own, and sharing one costs nothing. The hooks are hot: they are written out flat,
and whatever is rare goes to `_unwind`.
"""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable
from contextvars import ContextVar, Token
from sys import exception as current_exception
from typing import Any, ClassVar, Literal, ParamSpec, TypeVar, cast

from anftrace.info.errors import TraceWarning
from anftrace.tracing.adapter import Adapter
from anftrace.tracing.observers import frame_watchers, notify
from anftrace.tracing.trail import cause_of, ensure_trail

Kind = Literal["evaluator", "node", "attempt"]
_P = ParamSpec("_P")
_R = TypeVar("_R")
_KEPT_REJECTIONS = 4

_top: ContextVar[Frame | None] = ContextVar("anftrace_top", default=None)
_get_top, _set_top, _reset_top = _top.get, _top.set, _top.reset


class Frame:
    """One entry of the stack: an engine's object and its context. As a `with` block, it leaves itself."""

    __slots__ = ("_handled", "_rejections", "_token", "ctx", "obj", "tracer")

    kind: ClassVar[Kind] = "node"  # set on the class, so the hooks needn't set it on each frame
    obj: Any
    ctx: Any
    tracer: Tracer
    _token: Token[Frame | None]  # holds the parent, and leaves faster than a `set`
    _handled: BaseException | None  # already being handled at enter, so not raised in this frame
    _rejections: tuple[tuple[Frame, BaseException], ...]  # unset until an attempt under it ends

    @property
    def parent(self) -> Frame | None:
        below = self._token.old_value
        return None if below is Token.MISSING else cast("Frame | None", below)

    def __enter__(self) -> Frame:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is None and _get_top() is self and not frame_watchers:
            try:
                return _reset_top(self._token)
            except (RuntimeError, ValueError):  # It was resumed, or entered in another context.
                pass
        _unwind(self, error)

    def __repr__(self) -> str:
        return f"<Frame: {self.kind} of {self.tracer.name or 'an engine'}>"


class _Evaluator(Frame):
    __slots__ = ()
    kind = "evaluator"


class _Attempt(Frame):
    __slots__ = ()
    kind = "attempt"

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        _unwind(self, error)


_FRAMES = (Frame, _Evaluator, _Attempt)


class Tracer:
    """An engine's hooks. All tracers share the stack, and `adapter` is asked only when a report is made."""

    __slots__ = ("adapter", "name")

    def __init__(self, adapter: Adapter | None = None, *, name: str = "") -> None:
        if issubclass(type(adapter), type):
            raise TypeError("the adapter is a class; pass an instance of it")
        self.adapter = Adapter() if adapter is None else adapter
        self.name = name

    def enter_evaluator(self, evaluator: object, ctx: object = None) -> Frame:
        """Begin a graph, function, branch or loop body."""
        frame = _Evaluator()
        frame.obj, frame.ctx, frame.tracer = evaluator, ctx, self
        frame._handled, frame._token = current_exception(), _set_top(frame)
        if frame_watchers:
            notify("on_enter", frame)
        return frame

    def enter_node(self, node: object, ctx: object = None) -> Frame:
        """Begin one operation or call."""
        frame = Frame()
        frame.obj, frame.ctx, frame.tracer = node, ctx, self
        frame._handled, frame._token = current_exception(), _set_top(frame)
        if frame_watchers:
            notify("on_enter", frame)
        return frame

    def attempt(self, label: str) -> Frame:
        """Begin something that may fail harmlessly, such as an overload. The caller catches its error.

        The enclosing frame keeps the last few rejections for a report, until an attempt succeeds.
        """
        frame = _Attempt()
        frame.obj, frame.ctx, frame.tracer = label, None, self
        frame._handled, frame._token = current_exception(), _set_top(frame)
        notify("on_enter", frame)
        return frame

    def leave(self, frame: Frame | None = None, error: BaseException | None = None) -> None:
        """End `frame`, by default this tracer's innermost. In `finally`, an unwinding error is noticed."""
        top = _get_top()
        if frame is None:
            frame = top
            while frame is not None and frame.tracer is not self:
                frame = frame.parent
        elif frame is not top and type(frame) not in _FRAMES:
            frame = self._entered_with(frame)
        if error is None or not isinstance(error, BaseException):
            error = current_exception()
            if frame is not None and error is frame._handled:
                if frame is top and not frame_watchers and type(frame) is not _Attempt:
                    try:
                        return _reset_top(frame._token)
                    except (RuntimeError, ValueError):
                        pass
                error = None
        _unwind(frame, error)

    def _entered_with(self, obj: object) -> Frame | None:
        """`leave(node)` is an easy slip, and must not raise an error in place of the engine's."""
        return next((f for f in _frames_above(None) or () if f.tracer is self and f.obj is obj), None)


def _unwind(frame: Frame | None, error: BaseException | None) -> None:
    """Leave `frame`, and the frames inside it whose leave was skipped."""
    inside = None if frame is None else _frames_above(frame)
    if frame is None or inside is None:
        if error is None:
            warnings.warn("leave without a matching enter; nothing was popped", TraceWarning, stacklevel=3)
        return
    _set_top(frame.parent)
    _record_exits([*inside, frame], error)
    if frame.kind == "attempt" and frame.parent is not None:
        kept = () if error is None else (*rejections(frame.parent), (frame, error))
        frame.parent._rejections = kept[-_KEPT_REJECTIONS:]


def _frames_above(base: Frame | None) -> list[Frame] | None:
    """The live frames inside `base`, innermost first, or None if it isn't live."""
    frames = []
    frame = _get_top()
    while frame is not base:
        if frame is None:
            return None
        frames.append(frame)
        frame = frame.parent
    return frames


def _record_exits(frames: list[Frame], error: BaseException | None) -> None:
    if error is not None and frames:
        trail = ensure_trail(error)
        trail.frames += frames
        trail.cause = cause_of(error)
    if frame_watchers:
        for frame in frames:
            notify("on_leave", frame, error)


def rejections(frame: Frame) -> tuple[tuple[Frame, BaseException], ...]:
    return getattr(frame, "_rejections", ())


def entered_while_handling(frame: Frame, error: BaseException) -> bool:
    return frame._handled is error


def stack(kind: Literal["evaluator", "node"] | None = None) -> list[Frame]:
    """The live frames, outermost first: all of them, or those of one kind."""
    if kind not in (None, "evaluator", "node"):
        raise ValueError(f'kind is "evaluator" or "node", not {kind!r}')
    return [frame for frame in reversed(_frames_above(None) or []) if kind in (None, frame.kind)]


def clear() -> None:
    """Drop the frames of this thread or task."""
    frames = _frames_above(None) or []
    _set_top(None)
    _record_exits(frames, None)


class _Stay:
    """A stay on another stack, from its making to the end of its `with` block."""

    def __init__(self, base: Frame | None, *, reentered: bool) -> None:
        self._base, self._home = base, _get_top()
        self._own = [base] if reentered and base is not None else []
        _set_top(base)
        for frame in self._own:
            notify("on_enter", frame)

    def __enter__(self) -> Frame | None:
        return self._base

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        abandoned = _frames_above(self._base)
        if abandoned is not None:
            _record_exits(abandoned + self._own, error)
        # A frame that was left during the stay must not come back to life.
        if abandoned is not None or self._home is not self._base:
            _set_top(self._home)


def resume(frame: Frame) -> _Stay:
    """Go back into `frame`, with the stack that it had, for a `with` block around a generator's step.

    A generator shares its caller's stack, so it should leave its frame before it first yields.
    """
    if type(frame) not in _FRAMES:
        if current_exception() is None:
            warnings.warn("resume takes a frame; the stack stays as it is", TraceWarning, stacklevel=2)
        return _Stay(_get_top(), reentered=False)
    return _Stay(frame, reentered=True)


def bind(fn: Callable[_P, _R]) -> Callable[_P, _R]:
    """Wrap `fn` to run under the frames that are live now, in whichever thread calls it."""
    base = _get_top()

    def bound(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        with _Stay(base, reentered=False):
            return fn(*args, **kwargs)

    async def bound_coroutine(*args: _P.args, **kwargs: _P.kwargs) -> Any:
        with _Stay(base, reentered=False):
            return await cast(Any, fn(*args, **kwargs))

    wrapper: Callable[_P, Any] = bound_coroutine if inspect.iscoroutinefunction(fn) else bound
    return functools.wraps(fn)(wrapper)
