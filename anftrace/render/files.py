"""Writing a report to a file."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path

from anftrace.info.errors import InputError
from anftrace.render.diagram import to_graphviz
from anftrace.render.images import render
from anftrace.render.listing import format_listing
from anftrace.render.page.document import format_page
from anftrace.render.text import format_text
from anftrace.report.report import Report

FORMATS: dict[str, Callable[[Report], str | bytes]] = {
    ".txt": format_text,
    ".json": lambda report: report.to_json() + "\n",
    ".ir": format_listing,
    ".dot": lambda report: to_graphviz(report).source,
    ".svg": lambda report: render(to_graphviz(report).source, "svg"),
    ".png": lambda report: render(to_graphviz(report).source, "png"),
    ".pdf": lambda report: render(to_graphviz(report).source, "pdf"),
    ".html": format_page,
}


def dump(report: Report, path: str | os.PathLike[str]) -> None:
    """Write the report in the format that the suffix names. Raises `InputError` if that can't be done."""
    name = os.fspath(path)
    convert = FORMATS.get(Path(name).suffix.lower())
    if convert is None:
        raise InputError(f"cannot write {name}: unknown suffix; use one of {' '.join(FORMATS)}")
    try:
        content = convert(report)
    except InputError as error:
        raise InputError(f"cannot write {name}: {error}") from None
    write_atomically(name, content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def write_atomically(path: str | os.PathLike[str], data: bytes | Iterable[bytes]) -> None:
    """Write all of `data` or leave the file as it was. Raises `InputError` if it can't be written.

    A symlink is followed. A device or FIFO is written to, not replaced.
    """
    chunks = [data] if isinstance(data, bytes) else data
    try:
        mode = _mode(path)
        if mode is None or stat.S_ISREG(mode):
            _replace(os.path.realpath(path), chunks, mode)
        else:
            with open(path, "wb") as file:
                file.writelines(chunks)
    except (OSError, ValueError) as error:  # a NUL in the path is a ValueError
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot write {os.fspath(path)}: {cause}") from None


def _mode(path: str | os.PathLike[str]) -> int | None:
    try:
        return os.stat(path).st_mode
    except FileNotFoundError:
        return None


def _replace(target: str, chunks: Iterable[bytes], mode: int | None) -> None:
    if mode is not None:
        # A rename asks only the folder's permission, and would overwrite a read-only file.
        os.close(os.open(target, os.O_WRONLY))
    # Not `tempfile`, whose files are private whatever the umask says.
    temporary = os.path.join(os.path.dirname(target), f".anftrace-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if mode is not None:
                os.chmod(temporary, stat.S_IMODE(mode))
            file.writelines(chunks)
        os.replace(temporary, target)
    except BaseException:
        try:  # noqa: SIM105, as a pending Ctrl-C would strike inside `suppress`, before the unlink
            os.unlink(temporary)
        except OSError:
            pass
        raise
