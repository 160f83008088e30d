"""What an exception gathers as it unwinds. It is kept on the exception, so it dies with it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from anftrace.info.text import name_of
from anftrace.tracing.adapter import Facet

if TYPE_CHECKING:
    from anftrace.tracing.stack import Frame

Blame = tuple[Any, Facet]  # an operand, as its index, its node or a `Ref`
_Error = TypeVar("_Error", bound=BaseException)
_ATTRIBUTE = "_anftrace_trail"


@dataclass
class Trail:
    frames: list[Frame] = field(default_factory=list)  # innermost first
    code: str | None = None
    blame: tuple[Blame, ...] = ()
    help: str | None = None
    remote: str | None = None  # the report, as JSON, of the frames that stayed in another process
    cause: BaseException | None = None  # for pickling, which sees the trail alone and drops `__cause__`
    announced: bool = False  # to the observers
    diagnostic: Any = None  # a finished `Diagnostic`, which stands in for all of the above


def trail_of(error: BaseException) -> Trail | None:
    return vars(error).get(_ATTRIBUTE)


def ensure_trail(error: BaseException) -> Trail:
    # Through `vars`, because a frozen exception refuses `setattr`.
    trail: Trail = vars(error).setdefault(_ATTRIBUTE, Trail())
    return trail


def cause_of(error: BaseException) -> BaseException | None:
    """The error that this one may wrap. A group wraps its members, whatever was being handled."""
    if isinstance(error, BaseExceptionGroup):
        return None
    return error.__context__ if error.__cause__ is None else error.__cause__


def annotate(
    error: _Error,
    *,
    code: str | None = None,
    blame: Iterable[Blame] = (),
    help: str | None = None,
    diagnostic: Any = None,
) -> _Error:
    """Say more about an error, and return it. `blame` pairs operands (index, node or `Ref`) and facets.

    Where the fault lies elsewhere than the error was raised, `diagnostic`, from a `Collector`, is its report.
    """
    if not isinstance(error, BaseException):  # such as an error's class, which `raise` takes as well
        return error
    trail = ensure_trail(error)
    if diagnostic is not None:
        trail.diagnostic, trail.announced = diagnostic, True
    trail.code = trail.code if code is None else name_of(code) or trail.code
    trail.blame = as_blame(blame) or trail.blame
    trail.help = trail.help if help is None else name_of(help) or trail.help
    return error


def as_blame(blame: Any) -> tuple[Blame, ...]:
    """Of whatever an engine gives. An error here would hide the real one, so the report complains instead."""
    try:
        return () if blame is None else tuple(blame)
    except Exception:
        return (blame,)
