"""`anftrace run`: a program runs and ends as under `python`, and then gets its report."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from anftrace import InputError, Report, dump, print_traceback
from anftrace._support.sharing import quoting_notice
from anftrace.integrations.explainer import Explainer, joined, not_yet_shown
from anftrace.integrations.program import prepare
from anftrace.integrations.tracebacks import hide_our_frames
from anftrace.render.files import FORMATS


def run(
    target: str,
    arguments: Sequence[str],
    *,
    is_module: bool,
    outputs: Sequence[str],
    after: bool,
    source: bool = True,
) -> Callable[[], int]:
    """Refuse what can't be run, with `InputError`. Else give the function that runs it to its exit code."""
    for path in outputs:
        if Path(path).suffix.lower() not in FORMATS:  # Better now than after hours of training.
            raise InputError(f"cannot write {path}: unknown suffix; use one of {' '.join(FORMATS)}")
    files = [os.path.abspath(path) for path in outputs]  # The program may change directory.
    program = prepare(target, arguments, is_module=is_module)
    return lambda: _supervise(program, files, after, source)


def _supervise(program: Callable[[], object], files: Sequence[str], after: bool, source: bool) -> int:
    explainer, process = Explainer("<module>"), os.getpid()
    ending: BaseException | None = None
    with contextlib.nullcontext() if after else explainer.watching(sys._getframe()):
        try:
            program()
        except BaseException as error:
            ending = error
    try:
        if ending is not None and not isinstance(ending, SystemExit):
            _print_as_python_does(ending)
    finally:
        if os.getpid() == process:  # A child that the program forked may end here too.
            _report(explainer, _failure_in(ending), files, source)
    if isinstance(ending, KeyboardInterrupt):
        # Python dies of SIGINT, after its cleanup, only if this reaches it. It has been printed already.
        sys.excepthook = lambda *_: None
    if isinstance(ending, SystemExit | KeyboardInterrupt):
        raise ending
    return int(ending is not None)


def _failure_in(ending: BaseException | None) -> BaseException | None:
    """Launchers such as Hydra catch the error, print it and call `sys.exit(1)`."""
    if isinstance(ending, SystemExit):
        return ending.__context__ if ending.code else None
    return ending


def _print_as_python_does(error: BaseException) -> None:
    hide_our_frames(error)
    _flush_stdout()
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
    if sys.version_info >= (3, 12):
        sys.last_exc = error
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except Exception as problem:
        hide_our_frames(problem)
        for title, each in ("Error in sys.excepthook:", problem), ("\nOriginal exception was:", error):
            print(title, file=sys.stderr)
            sys.__excepthook__(type(each), each, each.__traceback__)


def _report(explainer: Explainer, error: BaseException | None, files: Sequence[str], source: bool) -> None:
    report = explainer.explain(error) if error is not None else Report()
    warnings = explainer.warnings()
    unseen = joined(not_yet_shown(report, error) if error is not None else report, warnings)
    if unseen.diagnostics:
        _flush_stdout()
        with _despite_a_closed_stream():
            sys.stderr.write("\n")
            print_traceback(unseen if source else unseen.without_source())
    found, quoted = joined(report, warnings), {}
    for path in files if found.diagnostics else ():
        written = explainer.with_whole_graph(found) if path.lower().endswith(".html") else found
        written = written if source else written.without_source()
        try:
            dump(written, path)
            quoted[path] = written.quoted_files
        except InputError as problem:
            with _despite_a_closed_stream():
                sys.stderr.write(f"anftrace: {problem}\n")
    if notice := quoting_notice(quoted):
        with _despite_a_closed_stream():
            sys.stderr.write(f"{notice}\n")


def _flush_stdout() -> None:
    """So that what the program printed comes first, where both streams go to one file."""
    with _despite_a_closed_stream():
        sys.stdout.flush()


def _despite_a_closed_stream() -> contextlib.suppress:
    """The program may have closed a stream, or set it to None."""
    return contextlib.suppress(OSError, ValueError, AttributeError)
