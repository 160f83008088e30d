"""Picking the engine for a target."""

import importlib
import os
from argparse import Namespace
from types import ModuleType
from typing import Any

from anftrace import InputError

_BY_SUFFIX = {".onnx": "onnx", ".onnxtxt": "onnx", ".onnxtext": "onnx"}


def engine_for(arguments: Namespace) -> tuple[ModuleType, dict[str, Any]]:
    """The engine, and the options that were given for it."""
    name = _BY_SUFFIX.get(os.path.splitext(arguments.target)[1].lower())
    if name is None:
        raise InputError(f"can't tell what {arguments.target} is; a target is m.onnx or m.onnxtxt")
    options = {"dims": dict(arguments.dims)} if arguments.dims else {}
    return importlib.import_module(f"anftrace.engines.{name}"), options
