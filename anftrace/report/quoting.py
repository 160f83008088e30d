"""The source text in finished records: which files it is from, and how to leave it out.

The records are walked by their fields, so that a new record, and any view of one, needs no code here.
"""

import copy
import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any, TypeVar

from anftrace.info.location import Location, spans
from anftrace.report.records import Argument, Call, Node, Statement

_T = TypeVar("_T")
_LEFT_OUT = "..."
_NAME_FIELDS = ("name", "operands", "result")
_PLAIN_NAME = re.compile(r"[\w./:%#-]*")
_NUMBER = re.compile(r"-?[\d.]+")
_IN_BACKTICKS = re.compile(r"`([^`\n]+)`")
# A library's message may hold a traceback, with a line of source under each position.
_TRACEBACK_LINE = re.compile(r'(File "[^"\n]*", line \d+.*\n +)(?!File ")\S.*')
_SHORTEST_LINE = 12  # A shorter one, such as `return x`, could be ordinary words.


def quoted_files(record: object) -> tuple[str, ...]:
    """The files whose lines a record holds."""
    places = (part for part in _records_in(record) if isinstance(part, Location))
    return tuple(sorted({place.file for place in places if place.file and place.text}))


def without_source(record: _T) -> _T:
    """A copy with every position, but with no source line, and no piece of one in a name or a message."""
    stripped: _T = _Stripper(record).strip(record)
    return stripped


def _records_in(root: object) -> Iterator[Any]:
    seen, pending = set(), [root]
    while pending:
        part = pending.pop()
        if isinstance(part, tuple | list):
            pending += part
        elif isinstance(part, dict):
            pending += part.values()
        elif dataclasses.is_dataclass(part) and id(part) not in seen:
            seen.add(id(part))
            yield part
            pending += (getattr(part, field.name) for field in dataclasses.fields(part))


def _squeezed(code: str) -> str:
    """Without what `ast.unparse` may spell in another way."""
    return re.sub(r"""[\s'"()]""", "", code)


def _own_names(record: object) -> tuple[str | None, ...]:
    """The names that the model itself gives, which stay although the source spells them too."""
    if isinstance(record, Node):
        return record.name, record.op, record.scope
    if isinstance(record, Statement):
        return (record.result,)
    return (record.name,) if isinstance(record, Argument | Call) else ()


class _Stripper:
    def __init__(self, root: object) -> None:
        records = list(_records_in(root))
        marked = {span for record in records if isinstance(record, Location) for span in spans(record)}
        lines = {line.strip() for line, _, _ in marked}
        self._lines = sorted((line for line in lines if len(line) >= _SHORTEST_LINE), key=len, reverse=True)
        texts = {record.text for record in records if isinstance(record, Location) and record.text}
        self._code = "\n".join(map(_squeezed, texts))
        self._cut_names = {line[start:end] for line, start, end in marked}
        self._cut_names -= {name for record in records for name in _own_names(record)}
        self._copies: dict[int, object] = {}  # by id, since records are shared
        self._text = functools.cache(self._without_code)

    def strip(self, part: Any, field: str = "") -> Any:
        if type(part) is str:
            return self._text(part, field in _NAME_FIELDS)
        if isinstance(part, tuple | list):
            items = [self.strip(item, field) for item in part]
            return getattr(part, "_make", type(part))(items)
        if isinstance(part, dict):
            return {key: self.strip(item) for key, item in part.items()}
        if not dataclasses.is_dataclass(part):
            return part
        if id(part) not in self._copies:
            self._copies[id(part)] = self._record(part)
        return self._copies[id(part)]

    def _record(self, record: Any) -> Any:
        fields = {f.name: self.strip(getattr(record, f.name), f.name) for f in dataclasses.fields(record)}
        if isinstance(record, Location):
            fields |= {"file": record.file, "text": None, "caveat": None, "recorded": True}
        # Not `replace`: a record's constructor may read the lines again.
        stripped = copy.copy(record)
        for name, value in fields.items():
            object.__setattr__(stripped, name, value)
        return stripped

    def _without_code(self, text: str, is_name: bool) -> str:
        if is_name and self._is_code(text):
            return _LEFT_OUT
        text = _IN_BACKTICKS.sub(lambda m: f"`{_LEFT_OUT}`" if self._is_code(m[1]) else m[0], text)
        text = _TRACEBACK_LINE.sub(rf"\1{_LEFT_OUT}", text)
        for line in () if _PLAIN_NAME.fullmatch(text) else self._lines:
            text = text.replace(line, _LEFT_OUT)
        return text

    def _is_code(self, text: str) -> bool:
        if _PLAIN_NAME.fullmatch(text):
            return text in self._cut_names and not _NUMBER.fullmatch(text)
        piece = _squeezed(text.removesuffix("..."))  # A long one is shortened.
        return bool(piece) and piece in self._code
