"""Graphviz's HTML-like labels, built so that any text comes out as it went in."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

from anftrace.info.text import displayed, shorten

SANS = "Helvetica"
MONO = "Courier"

# Graphviz expands `\N` and its kin even here, and 2.43 can't parse a cell that holds only `]`.
_SPECIAL = str.maketrans({"\\": "\\\\", "]": "&#93;"})


class Entry(NamedTuple):
    """A row of a legend. `meaning` and `key` are markup."""

    meaning: str
    fill: str | None = None
    key: str = ""


def wrap(text: str, width: int, limit: int) -> list[str]:
    """At most `limit` printable lines, none of them blank. What doesn't fit becomes "..."."""
    pieces = shorten(text.strip(), 2 * width * limit).split("\n")
    lines = [
        line
        for piece in pieces
        for line in textwrap.wrap(displayed(piece.removesuffix("\r")), width, break_on_hyphens=False)
        if line.strip()
    ]
    if len(lines) > limit:
        lines[limit - 1 :] = [shorten(lines[limit - 1] + "...", width)]
    return lines


def text(
    content: str | None,
    colour: str,
    *,
    size: int = 10,
    face: str = SANS,
    bold: bool = False,
    width: int = 56,
    limit: int = 2,
) -> str:
    """Markup for a paragraph. Blank text gives none, since an empty element spoils the whole label."""
    lines = [html.escape(line).translate(_SPECIAL) for line in wrap(content or "", width, limit)]
    if not lines:
        return ""
    body = "".join(f'{line}<br align="left"/>' for line in lines)
    body = f"<b>{body}</b>" if bold else body
    return f'<font face="{face}" point-size="{size}" color="{colour}">{body}</font>'


def label(paragraphs: Iterable[str], *, indent: int = 0) -> str:
    """A whole label: the paragraphs, one under another."""
    gap = f'<td width="{indent}"></td>' if indent else ""
    return _table(f'{gap}<td align="left">{paragraph}</td>' for paragraph in paragraphs if paragraph)


def legend(entries: Iterable[Entry]) -> str:
    """A whole label of two columns: patches of colour, and what each means."""
    rows = []
    for meaning, fill, key in entries:
        patch = f'<td bgcolor="{fill}" width="16">{key}</td>' if fill else "<td></td>"
        rows += [f'{patch}<td align="left">{meaning}</td>'] if meaning else []
    return _table(rows, spacing=3)


def _table(rows: Iterable[str], spacing: int = 0) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<<table border="0" cellspacing="{spacing}" cellpadding="1">{body}</table>>' if body else ""
