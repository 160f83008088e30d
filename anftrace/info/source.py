"""Reading source lines from a path that may name anything."""

import functools
import io
import json
import linecache
import os
import re
import stat
import tokenize
from typing import NamedTuple

MAX_SOURCE_BYTES = 64 << 20
# A model can record any path, so a file is excerpted only if its name says that it is source.
_SOURCE_NAME = re.compile(r"(?i)\.(py[iwx]?|onnxtxt|onnxtext|ir|mlir|c|cc|cpp|h|cu|rs|jl|lua|ml|hs|scm)$")


class Source(NamedTuple):
    lines: list[str]
    modified: float


def read_source(path: str) -> Source | None:
    """The lines of a source file or a notebook cell, or None where they can't be had."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return _read_cell(path)
    if not stat.S_ISREG(status.st_mode) or not 0 < status.st_size <= MAX_SOURCE_BYTES:
        return None
    if not _SOURCE_NAME.search(os.path.realpath(path)):
        return None
    lines = _read_lines(os.path.abspath(path), status.st_mtime_ns, status.st_size)
    return None if lines is None else Source(lines, status.st_mtime)


def _read_cell(name: str) -> Source | None:
    # Shells register their cells with no modification time; other entries are files that have gone.
    match linecache.cache.get(name):
        case (_, None, list(lines), _):
            return Source([line.rstrip("\r\n") for line in lines], 0.0)
    return None


@functools.lru_cache(maxsize=16)
def _read_lines(path: str, _modified: int, size: int) -> list[str] | None:
    try:
        with open(path, "rb") as file:
            data = file.read(size)
        detected = json.detect_encoding(data)
        text = data.decode(_declared_encoding(data) if detected == "utf-8" else detected, "replace")
    except (OSError, ValueError, LookupError):
        return None
    # Not `splitlines`, which also breaks at form feeds and would shift the line numbers.
    return re.split(r"\r\n|\r|\n", text.removesuffix("\n").removesuffix("\r"))


def _declared_encoding(data: bytes) -> str:
    try:
        return tokenize.detect_encoding(io.BytesIO(data).readline)[0]
    except SyntaxError:
        return "utf-8"
