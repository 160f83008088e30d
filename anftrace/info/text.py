"""Other people's text, made safe to show."""

import dataclasses
import re
import reprlib
import unicodedata
from typing import Any

_TAB_STOP = 4
# Controls, surrogates, unassigned code points and line separators.
_UNSAFE_CATEGORIES = {"Cc", "Cs", "Cn", "Zl", "Zp"}
_REORDERS_TEXT = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def printable(text: str) -> str:
    """One line, with whatever a terminal or an XML parser would act on spelled as an escape."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1]
        if char in _REORDERS_TEXT or unicodedata.category(char) in _UNSAFE_CATEGORIES
        else char
        for char in text
    )


def cells(text: str) -> int:
    """How many terminal cells printable text takes."""
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return max(wcswidth(text), 0)


def displayed(line: str) -> str:
    """A source line as it is shown. The result for a prefix is a prefix, which places carets."""
    shown, *rest = map(printable, line.split("\t"))
    for piece in rest:
        shown += " " * (_TAB_STOP - cells(shown) % _TAB_STOP) + piece
    return shown


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: max(limit - 3, 0)] + "..."


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


class _ShallowRepr(reprlib.Repr):
    """A node's own repr may spell out its whole graph, a shared operand once for each of its uses."""

    def repr_instance(self, obj: Any, level: int) -> str:
        if dataclasses.is_dataclass(obj):
            names = [field.name for field in dataclasses.fields(obj) if field.repr]
        elif isinstance(obj, tuple) and hasattr(obj, "_fields"):
            names = list(obj._fields)
        else:
            return without_addresses(repr(obj))
        fields = (f"{name}={self.repr1(getattr(obj, name), level - 1)}" for name in names)
        return f"{type(obj).__name__}({', '.join(fields) if level > 0 else '...'})"


def describe(obj: object) -> str:
    """A bounded name for any object, free of addresses. Raises if its repr does."""
    if isinstance(obj, str):
        return shorten(obj, 200)
    name = getattr(obj, "__name__", None) or getattr(obj, "name", None)
    return shorten(name if isinstance(name, str) and name else _ShallowRepr().repr1(obj, 2), 80)


def name_of(obj: object) -> str:
    """As `describe`, with a placeholder where that raises."""
    try:
        return describe(obj)
    except Exception:
        return f"<{type(obj).__name__}>"


def message_of(error: BaseException) -> str:
    try:
        return without_addresses(str(error)).strip() or type(error).__name__
    except Exception:
        return f"<unprintable {type(error).__name__}>"
