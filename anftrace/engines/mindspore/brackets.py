"""Splitting the dump's nested syntax, in one pass and at any depth."""

import re
from collections.abc import Iterator

# MindSpore escapes nothing in a string, so a quote ends one only where an argument could end.
_TOKEN = re.compile(r'"|->|[()\[\]{}<>,]')
_STRING_END = re.compile(r'"(?=[,)\]}]|$)')


def _outermost(text: str, angles: bool) -> Iterator[tuple[int, str]]:
    """The commas and brackets that no bracket or string encloses, with their positions."""
    opening, closing = ("([{<", ")]}>") if angles else ("([{", ")]}")
    depth = position = 0
    while token := _TOKEN.search(text, position):
        sign, position = token[0], token.end()
        if sign == '"':
            end = _STRING_END.search(text, position)
            position = end.end() if end else len(text)
            continue
        depth -= sign in closing
        if depth == 0:
            yield token.start(), sign
        depth += sign in opening


def split(text: str, *, angles: bool = False) -> list[str]:
    """The items of a list that is given without its own brackets."""
    commas = [position for position, sign in _outermost(text, angles) if sign == ","]
    items = [text[start + 1 : end].strip() for start, end in zip([-1, *commas], [*commas, len(text)])]
    return items if items[-1] else items[:-1]


def partition(text: str) -> tuple[str, str, str] | None:
    """What stands before, inside and after the first parentheses. Those of a `$(...)` don't count."""
    start = None
    for position, sign in _outermost(text, angles=False):
        if sign == "(" and not text.endswith("$", 0, position):
            start = position
        elif sign == ")" and start is not None:
            return text[:start], text[start + 1 : position], text[position + 1 :]
    return None
