"""Refusing two outputs with one path, of which only the last would be kept."""

import os
import sys
from argparse import Namespace
from collections.abc import Hashable

from anftrace import InputError

_FLAGS = ("trace", "descriptors", "log")
_DESCRIPTOR_PREFIX = "Framework.host.vm."


def require_distinct(arguments: Namespace) -> None:
    outputs = [("-o", path) for path in getattr(arguments, "outputs", ())]
    outputs += [(f"--{flag}", path) for flag in _FLAGS if (path := getattr(arguments, flag, None))]
    taken: dict[Hashable, str] = {}
    for flag, path in outputs:
        if "\0" in path or (os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))):
            continue  # Writing refuses the first, and a device or a pipe takes any number of outputs.
        place = _identity(path)
        if other := taken.get(place):
            raise InputError(f"{other} and {flag} {path} would write to the same place; give each its own")
        taken[place] = f"{flag} {path}"
        folder, name = os.path.split(os.path.realpath(path))
        descriptors = getattr(arguments, "descriptors", None)
        if (
            descriptors
            and name.startswith(_DESCRIPTOR_PREFIX)
            and _identity(folder) == _identity(descriptors)
        ):
            raise InputError(f"{flag} {path} has a name that --descriptors uses there; give it another")


def _identity(path: str) -> Hashable:
    """The same for every spelling of a path and every link to it, whether or not the file exists yet."""
    path = os.path.realpath(path)
    try:
        status = os.stat(path)
    except OSError:
        folder, name = os.path.split(path)
        ignores_case = sys.platform in ("win32", "darwin")
        return (_identity(folder), name.casefold() if ignores_case else name) if name else path
    return (status.st_dev, status.st_ino) if status.st_ino else path  # Some drives number no files.
