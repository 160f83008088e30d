"""Finding the failures in an exception, through its groups and its chain of causes."""

from collections.abc import Iterable, Iterator

from anftrace.tracing.stack import Frame, entered_while_handling
from anftrace.tracing.trail import Trail, cause_of, trail_of


def failures_in(error: BaseException) -> Iterator[list[BaseException]]:
    """Each failure in an error, as its layers: the groups and wrappers around it, outermost first."""
    pending = [[error]]
    while pending:
        layers = pending.pop()
        while wrapped := _wrapped(layers):
            layers += wrapped
        if isinstance(group := layers[-1], BaseExceptionGroup):
            # A member that was re-raised beside its group leads back to it.
            inner = [member for member in group.exceptions if not any(member is layer for layer in layers)]
            pending += [[*layers, member] for member in reversed(inner)]
            if inner:
                continue
        yield layers


def _wrapped(layers: list[BaseException]) -> list[BaseException]:
    """The chain of causes down to the next error that knows more of where the last layer failed."""
    seen = set(map(id, layers))
    chain: list[BaseException] = []
    error = layers[-1]
    own = trail_of(error)
    while (inner := cause_of(error)) is not None:
        if id(inner) in seen:
            break
        seen.add(id(inner))
        chain.append(inner)
        trail = trail_of(inner)
        if trail and (trail.frames or trail.remote or trail.diagnostic):
            return chain if own is None or _lies_inside(trail, own, inner) else []
        if isinstance(inner, BaseExceptionGroup):
            is_only_lead = own is None and any(map(trail_of, inner.exceptions))
            return chain if error.__cause__ is inner or is_only_lead else []
        error = inner
    return []


def _lies_inside(inner: Trail, outer: Trail, inner_error: BaseException) -> bool:
    """Whether one failure was wrapped by the other, and isn't just an earlier one that was dealt with."""
    if outer.remote or not outer.frames:
        return not outer.remote
    if entered_while_handling(outer.frames[0], inner_error):
        return False
    frames = frames_of([inner])
    if any(frame is outer.frames[0] for frame in frames):
        # An overload that was tried and rejected gets a note. It is not where the engine gave up.
        return all(frame.kind != "attempt" for frame in frames[frames.index(outer.frames[0]) + 1 :])
    return not frames or frames[0] is not frames_of([outer])[0]


def trails_in(layers: list[BaseException]) -> list[Trail]:
    return [trail for layer in layers if (trail := trail_of(layer))]


def frames_of(trails: list[Trail], live: Iterable[Frame] = ()) -> list[Frame]:
    """The frames of nested trails and those around them, outermost first, each once."""
    ordered: dict[Frame, None] = dict.fromkeys(live)
    for trail in trails:
        for exited in reversed(trail.frames):
            new = []
            frame: Frame | None = exited
            while frame is not None and frame not in ordered:
                new.append(frame)
                frame = frame.parent
            ordered.update(dict.fromkeys(reversed(new)))
    return list(ordered)


def annotations_of(trails: list[Trail]) -> Trail:
    """The code, blame and help, each from the first trail that has one."""
    return Trail(
        code=next((trail.code for trail in trails if trail.code), None),
        blame=next((trail.blame for trail in trails if trail.blame), ()),
        help=next((trail.help for trail in trails if trail.help), None),
    )
