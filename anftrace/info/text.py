"""Other people's text, made safe to show."""

import re
import unicodedata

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


def describe(obj: object) -> str:
    """A bounded name for any object, free of addresses. Raises if its repr does."""
    if isinstance(obj, str):
        return shorten(obj, 200)
    name = getattr(obj, "__name__", None)
    return shorten(name if isinstance(name, str) else _ADDRESS.sub("", repr(obj)), 80)


def message_of(error: BaseException) -> str:
    try:
        return _ADDRESS.sub("", str(error)).strip() or type(error).__name__
    except Exception:
        return f"<unprintable {type(error).__name__}>"
