"""What a profiler says of a frame."""

from anftrace.info.text import message_of, shorten
from anftrace.report.reader import Item, Reader
from anftrace.tracing.stack import Frame


def frame_facts(frame: Frame, error: BaseException | None) -> tuple[str, dict[str, str]]:
    """Its name and a few facts, as text, so that none of the engine's objects is kept."""
    reader, item = Reader(), Item.of(frame)
    if frame.kind == "attempt":
        name, facts = str(frame.obj), {}
    else:
        name, facts = reader.label(item), {"op": reader.op(item), "scope": reader.scope(item)}
    facts |= {
        "engine": frame.tracer.name,
        "error": None if error is None else shorten(message_of(error), 300),
    }
    return name, {key: value for key, value in facts.items() if value}
