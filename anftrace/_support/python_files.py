"""Targets of the form `file.py:name`."""

import ast
import io
import os
import re
import tokenize
import warnings

from anftrace import InputError
from anftrace._support.files import MAX_TEXT_BYTES, Path, decode, read_bytes


def is_python_target(target: str) -> bool:
    return bool(re.search(r"(?i)\.py(:[^/\\]*)?$", target))


def split_target(target: Path) -> tuple[str, str]:
    match = re.fullmatch(r"(.+):([^\W\d][\w.]*)", os.fspath(target), re.DOTALL)
    if match is None:
        raise InputError(f"name what to check in {target}, as in {os.fspath(target).rstrip(':')}:model")
    return match[1], match[2]


def parse_python(path: str) -> tuple[str, ast.Module]:
    data = read_bytes(path, MAX_TEXT_BYTES)
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
    except SyntaxError:
        encoding = "utf-8"
    try:
        text = decode(data, encoding)
        with warnings.catch_warnings(action="ignore"):
            return text, ast.parse(text, path)
    except SyntaxError as error:
        raise InputError(f"{path}:{error.lineno or 1}: not valid Python: {error.msg}") from None
    except (ValueError, LookupError) as error:
        raise InputError(f"{path}: not valid Python: {error}") from None
    except (RecursionError, MemoryError):
        raise InputError(f"{path} nests too deeply for Python's parser") from None
