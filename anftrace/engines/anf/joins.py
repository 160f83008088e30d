"""Where two ways through a program meet."""

from __future__ import annotations

from dataclasses import replace

from anftrace import Facet
from anftrace.engines.anf.ir import Abstract, Array, Closure, Record, Route, SizeTest, Special, widen
from anftrace.shapes import Size, same

_FLAG = Array("bool", (), is_python=True)


def conflict(a: Abstract, b: Abstract, path: Route = ()) -> tuple[Route, str, list[tuple[int, Facet]]] | None:
    """The first part in which two values can't be one type: where, how, and whom to blame."""
    if isinstance(a, Special) or isinstance(b, Special) or a == b:
        return None
    if isinstance(a, Record) and isinstance(b, Record) and (a.kind, len(a.items)) == (b.kind, len(b.items)):
        found = (conflict(m, n, (*path, i)) for i, (m, n) in enumerate(zip(a.items, b.items)))
        return next(filter(None, found), None)
    if not isinstance(a, Array) or not isinstance(b, Array):
        return (
            None
            if isinstance(a, Closure) and isinstance(b, Closure) and a.graph is b.graph
            else (path, "types", [])
        )
    if a.shape is not None and b.shape is not None:
        if len(a.shape) != len(b.shape):
            return path, "shapes", [(i, "rank") for i, side in enumerate((a, b)) if not side.is_python]
        for axis, (m, n) in enumerate(zip(a.shape, b.shape)):
            if type(m) is int and type(n) is int and m != n:
                return path, "shapes", [(0, axis), (1, axis)]
    if a.dtype != b.dtype and "?" not in (a.dtype, b.dtype) and not (a.is_python or b.is_python):
        return path, "dtypes", [(0, "dtype"), (1, "dtype")]
    return None


def joined_on_data(a: Abstract, b: Abstract) -> Abstract:
    """Data can go either way, so the named sizes of the two sides must be equal."""
    if isinstance(a, Record) and isinstance(b, Record) and (a.kind, len(a.items)) == (b.kind, len(b.items)):
        return Record(a.kind, tuple(map(joined_on_data, a.items, b.items)))
    joined = widen(a, b)
    if not (isinstance(a, Array) and isinstance(b, Array) and isinstance(joined, Array)):
        return joined
    if joined == _FLAG and not (a.test or b.test):  # If `p` depends on the data, so does `p and q`.
        return replace(joined, is_python=False)
    if a.shape is None or b.shape is None or None in (*a.shape, *b.shape):
        return joined
    sizes = [same(Size(m), Size(n), "the branches give different sizes") for m, n in zip(a.shape, b.shape)]
    return replace(joined, shape=tuple(size.value for size in sizes))


def joined_on_sizes(test: SizeTest, a: Abstract, b: Abstract) -> Abstract:
    """`a` where the test is true, and else `b`. Of two truths that is a test again, as in `p and q`."""
    first, second = _as_test(a), _as_test(b)
    if a == b or first is None or second is None:
        return widen(a, b)
    yes, no = ((test.yes & m) | (test.no & n) for m, n in zip(first, second))
    return replace(_FLAG, test=SizeTest(yes, no))


def _as_test(value: Abstract) -> SizeTest | None:
    if not isinstance(value, Array):
        return None
    return SizeTest(value.number, not value.number) if isinstance(value.number, bool) else value.test
