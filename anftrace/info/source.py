"""Reading source lines from a path that may name anything."""

import functools
import linecache
import os
import re
import stat
from typing import NamedTuple

from anftrace.info.decoding import coding_line, decode

MAX_SOURCE_BYTES = 64 << 20
# A model can record any path, so a file is excerpted only if its name says that it is source.
_SOURCE_NAME = re.compile(r"(?i)\.(py[iwx]?|onnxtxt|onnxtext|ir|mlir|c|cc|cpp|h|cu|rs|jl|lua|ml|hs|scm)$")


class SourceFile(NamedTuple):
    lines: list[str]
    modified: float


def read_source(path: str) -> SourceFile | None:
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
    return None if lines is None else SourceFile(lines, status.st_mtime)


def _read_cell(name: str) -> SourceFile | None:
    # Shells register their cells with no modification time; other entries are files that have gone.
    match linecache.cache.get(name):
        case (_, None, list(lines), _):
            return SourceFile([line.rstrip("\r\n") for line in lines], 0.0)
    return None


@functools.lru_cache(maxsize=16)
def _read_lines(path: str, _modified: int, size: int) -> list[str] | None:
    try:
        with open(path, "rb") as file:
            data = file.read(size)
        text = decode(data, coding_line(data))
    except (OSError, ValueError, LookupError):
        return None
    # Not `splitlines`, which also breaks at form feeds and would shift the line numbers.
    return text.removesuffix("\n").split("\n")
