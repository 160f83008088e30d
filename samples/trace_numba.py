"""Numba's type inference on the hooks. Run this file to see a failure three calls deep."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from numba import TypingError, njit
from numba.core import ir, typeinfer
from numba.core.dispatcher import _FunctionCompiler as Compiler  # type: ignore[attr-defined]

from anftrace import Adapter, Frame, Location, Ref, Tracer, Value, print_traceback

CONSTRAINTS = [cls for name, cls in vars(typeinfer).items() if name.endswith(("Constraint", "Propagate"))]


class NumbaAdapter(Adapter):
    """An object is a function's IR, a constraint or a variable's name. Its context is the `TypeInferer`."""

    def label(self, obj: Any, ctx: Any) -> str:
        if isinstance(obj, ir.FunctionIR):
            return str(obj.func_id.func_qualname)
        return obj if isinstance(obj, str) else str(getattr(obj, "target", getattr(obj, "dst", "statement")))

    def op(self, obj: Any, ctx: Any) -> str | None:
        return getattr(obj.func, "__name__", "call") if isinstance(obj, typeinfer.CallConstraint) else None

    def location(self, obj: Any, ctx: Any) -> Location | None:
        return None if isinstance(obj, str) else Location(obj.loc.filename, obj.loc.line)

    def value(self, obj: Any, ctx: Any) -> Value | None:
        known = ctx.typevars.get(obj)
        return Value.opaque(str(known.type)) if known and known.defined else None

    def operands(self, obj: Any, ctx: Any) -> list[str]:
        is_call = isinstance(obj, typeinfer.CallConstraint)
        return [variable.name for variable in (*obj.args, *dict(obj.kws).values())] if is_call else []

    def parameters(self, obj: Any, ctx: Any) -> list[Ref]:
        return [Ref(f"arg.{name}", ctx, name=name) for name in obj.arg_names]


@contextmanager
def traced() -> Iterator[None]:
    """Numba calls the hooks inside this block."""
    tracer = Tracer(NumbaAdapter(), name="numba")
    compile_cached = Compiler._compile_cached

    def compile_afresh(compiler: Any, *args: Any) -> Any:
        compiler._failed_cache.clear()
        return compile_cached(compiler, *args)

    def hook(cls: type, name: str, enter: Callable[..., Frame]) -> Any:
        method = getattr(cls, name)

        def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            with enter(self, *args):
                return method(self, *args, **kwargs)

        return patch.object(cls, name, wrapper)

    with ExitStack() as undo:
        for change in [
            hook(typeinfer.TypeInferer, "propagate", lambda it, *_: tracer.enter_evaluator(it.func_ir, it)),
            *(hook(cls, "__call__", tracer.enter_node) for cls in CONSTRAINTS if "__call__" in vars(cls)),
            patch("numba.core.utils.DEVELOPER_MODE", True),  # Only then does a wrapped error keep its cause.
            # A cached error would tell of the calls that first led to it, so both of Numba's caches are off.
            patch.object(Compiler, "_compile_cached", compile_afresh),
            patch("numba.core.config.DISABLE_TYPEINFER_FAIL_CACHE", True),
        ]:
            undo.enter_context(change)
        yield


@njit
def add(a: Any, b: Any) -> Any:
    return a + b


@njit
def inner(x: Any, unit: Any) -> Any:
    return add(x * 0.5, unit)


@njit
def outer(n: Any) -> Any:
    return inner(n, (n, n))


if __name__ == "__main__":
    try:
        with traced():
            outer(3)
    except TypingError:
        print_traceback()
