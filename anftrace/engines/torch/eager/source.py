"""The syntax around an instruction, for a report that has to read the user's code."""

from __future__ import annotations

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from typing import Any

from anftrace import Location
from anftrace._support.python_files import column_at
from anftrace.engines.torch.following.sites import position_of
from anftrace.engines.torch.ir.graph import Site

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def enclosing(site: Site) -> list[Any]:
    """The syntax that holds an instruction, from the module inwards. Empty if there is no source."""
    line, end_line, col, end_col = position_of(site)
    tree = _parsed("".join(linecache.getlines(site[0].co_filename)))
    if tree is None or line is None or col is None:
        return []
    path: list[Any] = [tree]
    while True:
        inner = (
            n for n in _placed_children(path[-1]) if start(n) <= (line, col) and end(n) >= (end_line, end_col)
        )
        if (found := next(inner, None)) is None:
            return path
        path.append(found)


def span_of(syntax: Any, site: Site) -> Location | None:
    """Of an expression on one line, in the file of `site`."""
    file, line = site[0].co_filename, syntax.lineno
    text = linecache.getline(file, line)
    first, last = column_at(text, syntax.col_offset), column_at(text, syntax.end_col_offset)
    return Location(file, line, first, line, last, text=text) if syntax.end_lineno == line else None


def start(syntax: Any) -> tuple[int, int]:
    return syntax.lineno, syntax.col_offset


def end(syntax: Any) -> tuple[int, int]:
    return syntax.end_lineno, syntax.end_col_offset


def own_syntax(scope: ast.AST) -> Iterator[Any]:
    """All inside a function or module, but not inside the functions and classes that it defines."""
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        yield (syntax := pending.pop())
        if not isinstance(syntax, (*FUNCTIONS, ast.ClassDef)):
            pending += ast.iter_child_nodes(syntax)


def _placed_children(syntax: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(syntax):
        yield from [child] if hasattr(child, "lineno") else _placed_children(child)


@functools.lru_cache(maxsize=16)
def _parsed(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source) if source else None
    except (SyntaxError, ValueError):
        return None
