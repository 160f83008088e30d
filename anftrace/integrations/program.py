"""Starting a script or a module in this process, as `python` would start it."""

from __future__ import annotations

import builtins
import functools
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import BuiltinImporter, SourceFileLoader
from types import ModuleType

from anftrace import InputError

# The interpreter itself calls this for `-m`. `run_module` would take `__main__` back before threads end.
_run_as_main: Callable[..., object] = vars(runpy)["_run_module_as_main"]
_replaced: list[ModuleType] = []  # kept alive, as their code is still running


def prepare(target: str, arguments: Sequence[str], *, is_module: bool) -> Callable[[], object]:
    """Make this process the program's own, and give the function that runs it."""
    if is_module:
        _take_over(["-m", *arguments], os.getcwd())
        sys.orig_argv = [sys.orig_argv[0], "-m", target, *arguments]
        return functools.partial(_run_as_main, target)
    path = os.path.join(os.getcwd(), target)
    sys.orig_argv = [sys.orig_argv[0], target, *arguments]
    if pkgutil.get_importer(path):  # a folder or a zip file
        _take_over([target, *arguments], path)
        return functools.partial(_run_as_main, "__main__", alter_argv=False)
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        raise InputError(f"cannot read {target}: {error.strerror}") from None
    main = _take_over([target, *arguments], os.path.dirname(os.path.realpath(path)))
    vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    return lambda: exec(compile(source, path, "exec", dont_inherit=True), vars(main))


def _take_over(argv: list[str], folder: str) -> ModuleType:
    sys.argv = argv
    if not sys.flags.safe_path:
        sys.path[0] = folder
    main = ModuleType("__main__")
    vars(main).update(__annotations__={}, __builtins__=builtins, __loader__=BuiltinImporter)
    _replaced.append(sys.modules["__main__"])
    sys.modules["__main__"] = main
    return main
