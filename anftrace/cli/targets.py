"""Picking the engine for a target."""

import ast
import importlib
import os
import re
from argparse import Namespace
from types import ModuleType
from typing import Any

from anftrace import InputError

# Each engine's suffixes, and the flags that it takes, by the name of their option.
ENGINES = {
    "anf": ((), {"inline": "--inline", "dims": "--dim"}),
    "onnx": ((".onnx", ".onnxtxt", ".onnxtext"), {"dims": "--dim"}),
    "tflite": ((".tflite", ".lite"), {"dims": "--dim"}),
    "torch": ((".pt2",), {"dims": "--dim"}),
}
TARGETS = "m.onnx, m.onnxtxt, m.tflite, m.pt2 or file.py:name"


def engine_for(arguments: Namespace) -> tuple[ModuleType, dict[str, Any]]:
    """The engine, and the options that were given for it."""
    name = arguments.engine or _guess(arguments.target)
    given = {"dims": dict(arguments.dims or ()), "inline": arguments.inline}
    options = {option: value for option, value in given.items() if value}
    for option in options.keys() - ENGINES[name][1].keys():
        flag = next(flags[option] for _, flags in ENGINES.values() if option in flags)
        raise InputError(f"{flag} doesn't apply to the {name} engine")
    return importlib.import_module(f"anftrace.engines.{name}"), options


def _guess(target: str) -> str:
    if re.search(r"(?i)\.py(:[^/\\]*)?$", target):
        return "torch" if _imports_torch(target) else "anf"
    suffix = os.path.splitext(target)[1].lower()
    for name, (suffixes, _) in ENGINES.items():
        if suffix in suffixes:
            return name
    raise InputError(f"can't tell what {target} is; give {TARGETS}, or name the --engine")


def _imports_torch(target: str) -> bool:
    from anftrace._support.python_files import parse_python, split_target

    for node in ast.walk(parse_python(split_target(target)[0])[1]):
        modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        modules += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
        if any(module.startswith(("torch", "transformers", "timm")) for module in modules):
            return True
    return False
