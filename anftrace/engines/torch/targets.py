"""From what the user named to something that can be called."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import logging
import operator
import os
import sys
import traceback
import types
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from anftrace import InputError
from anftrace._support.files import read_bytes
from anftrace._support.python_files import parse_python, split_target
from anftrace._support.words import listed

_MAX_ARCHIVE_BYTES = 1 << 40


@contextlib.contextmanager
def opened(target: object) -> Iterator[Any]:
    """A module, a function or an exported program. A file's folder is importable meanwhile."""
    with contextlib.ExitStack() as stack:
        if isinstance(target, str | os.PathLike):
            name = os.fspath(target)
            is_archive = name.lower().endswith(".pt2") or (os.path.isfile(name) and zipfile.is_zipfile(name))
            target = _load_program(name) if is_archive else _import(*split_target(name), stack)
        if isinstance(target, type):
            with _users_code(f"{target.__name__}() can't be built without arguments, or failed"):
                target = target()
        if isinstance(target, torch.jit.ScriptModule):
            raise InputError(
                "a TorchScript module hides its operators; give the module that it was made from"
            )
        if not callable(target) and not isinstance(target, torch.export.ExportedProgram):
            raise InputError(f"the target is a {type(target).__name__}, and no module, function or class")
        yield target


def modules_of(target: Any) -> list[tuple[str, nn.Module]]:
    """The target's own module, or those that a function names, each with the path to know it by."""
    owner = getattr(target, "__self__", target)
    if isinstance(owner, nn.Module):
        return [("", owner)]
    if not inspect.isfunction(target):
        return []
    named = {name: target.__globals__.get(name) for name in target.__code__.co_names}
    for name, cell in zip(target.__code__.co_freevars, target.__closure__ or ()):
        with contextlib.suppress(ValueError):  # not assigned yet
            named[name] = cell.cell_contents
    return [(name, value) for name, value in named.items() if isinstance(value, nn.Module)]


@contextlib.contextmanager
def _users_code(failure: str, file: str | None = None) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [
            line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == file
        ]
        place = f" on line {lines[-1]}" if lines else ""
        raise InputError(f"{failure}{place}: {type(error).__name__}: {error!s:.300}") from None


def _import(path: str, name: str, stack: contextlib.ExitStack) -> Any:
    text, tree = parse_python(path)
    # Under its own name it could hide a real package, and as `__main__` it would start training.
    module = types.ModuleType("_anftrace_target")
    module.__file__ = path
    folder = os.path.dirname(os.path.abspath(path))
    sys.path.insert(0, folder)
    stack.callback(lambda: sys.path.remove(folder) if folder in sys.path else None)
    sys.modules[module.__name__] = module
    stack.callback(sys.modules.pop, module.__name__, None)
    # Python can't read every encoding that we can, and reports show the text that really ran.
    linecache.cache[path] = len(text), None, [f"{line}\n" for line in text.split("\n")], path
    stack.callback(linecache.cache.pop, path, None)
    arguments, sys.argv = sys.argv, [path]
    try:
        with _users_code(f"importing {path} failed", path):
            exec(compile(tree, path, "exec", dont_inherit=True), vars(module))
    finally:
        sys.argv = arguments
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        known = [
            key
            for key, value in vars(module).items()
            if isinstance(value, nn.Module)
            or (callable(value) and getattr(value, "__module__", "") == module.__name__)
        ]
        raise InputError(f"{path} defines no `{name}`; it has {listed(known)}") from None


def _load_program(path: str) -> torch.export.ExportedProgram:
    read_bytes(path, _MAX_ARCHIVE_BYTES, start_only=True)
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an exported program, or it is cut short")
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)  # A bad archive is logged with a whole traceback.
    try:
        with (
            _users_code(f"{path} can't be loaded"),
            warnings.catch_warnings(action="ignore"),
            open(path, "rb") as file,
        ):
            return torch.export.load(file)
    finally:
        logging.disable(disabled)
