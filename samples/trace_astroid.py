"""astroid's inference, which is made of generators, on the hooks. Run this file to see its stack."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import astroid
from astroid.nodes import FunctionDef, NodeNG

from anftrace import Adapter, Frame, Location, Tracer, capture, observe, print_traceback, resume

DONE = object()


class AstroidAdapter(Adapter):
    """Reads syntax only: to infer a value here would change the caches of the run being looked at."""

    def label(self, obj: Any, ctx: Any) -> str:
        return str(getattr(obj, "name", None) or obj.as_string())

    def location(self, obj: Any, ctx: Any) -> Location | None:
        if obj.lineno is None or obj.end_col_offset is None:  # astroid made this node up
            return None
        # astroid counts columns from 0, in bytes, which are characters as long as the line is ASCII.
        span = obj.lineno, obj.col_offset + 1, obj.end_lineno, obj.end_col_offset + 1
        return Location(obj.root().file, *span)

    def parameters(self, obj: Any, ctx: Any) -> list[Any]:
        return list(obj.args.arguments)


def stepped(method: Callable[..., Iterator[Any]], enter: Callable[[Any], Frame]) -> Callable[..., Any]:
    """A frame is live while its generator runs and never across a yield, since the caller may not return."""

    def wrapper(node: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        results = method(node, *args, **kwargs)
        with enter(node) as frame:
            result = next(results, DONE)
        while result is not DONE:
            yield result
            with resume(frame):
                result = next(results, DONE)

    return wrapper


@contextmanager
def traced() -> Iterator[None]:
    """astroid calls the hooks inside this block."""
    tracer = Tracer(AstroidAdapter(), name="astroid")
    call = stepped(FunctionDef.infer_call_result, tracer.enter_evaluator)
    with (
        patch.object(NodeNG, "infer", stepped(NodeNG.infer, tracer.enter_node)),
        patch.object(FunctionDef, "infer_call_result", call),
    ):
        yield


def scale(x: int) -> int:
    return x * 2


def area() -> int:
    return scale(20) + 1


class ShowStack:
    """An observer that prints the live stack when inference first reaches the product in `scale`."""

    shown = False

    def on_enter(self, frame: Frame) -> None:
        if not self.shown and frame.obj.as_string() == "x * 2":
            self.shown = True
            print_traceback(capture(), file=sys.stdout)


if __name__ == "__main__":
    answer = area()
    with traced(), observe(ShowStack()):
        [inferred] = astroid.MANAGER.ast_from_file(__file__)["answer"].inferred()
    print(f"\nastroid infers {inferred.value}, and Python computes {answer}")
