"""The one place where a user's file becomes text."""

import io
import json
import tokenize


def decode(data: bytes, encoding: str | None = None) -> str:
    """UTF-8, -16 or -32, unless `encoding` is given. Every line end is a newline, and a stray byte U+FFFD."""
    return io.TextIOWrapper(io.BytesIO(data), encoding or json.detect_encoding(data), "replace").read()


def coding_line(source: bytes) -> str | None:
    """The encoding that a line such as `# coding: latin-1` declares, if it is known and is not UTF-8."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
    except SyntaxError:
        return None
    return None if encoding == "utf-8" else encoding
