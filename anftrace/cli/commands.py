"""What each command does."""

import contextlib
import os
import sys
from argparse import Namespace
from collections.abc import Iterator

from anftrace import InputError, Report, dump, print_traceback
from anftrace.cli.targets import engine_for
from anftrace.engines._shared.files import read_text


def check(arguments: Namespace) -> int:
    engine, options = engine_for(arguments)
    report: Report = engine.check(arguments.target, arguments.inputs, **options)
    _deliver(report, arguments, arguments.target)
    has_doubts = report.verdict == "undecided" or any(d.severity == "warning" for d in report.diagnostics)
    return int(report.verdict == "error" or (arguments.strict and has_doubts))


def show(arguments: Namespace) -> int:
    text = read_text(arguments.file)
    try:
        report = Report.from_json(text)
    except InputError as error:
        raise InputError(f"{arguments.file}: {error}") from None
    _deliver(report, arguments, arguments.file)
    return int(report.verdict == "error")


def _deliver(report: Report, arguments: Namespace, source: str) -> None:
    """Print first, so that a file that can't be written costs nobody the report."""
    with _stdout():
        if arguments.format == "json":
            print(report.to_json())
        else:
            print_traceback(report, file=sys.stdout)
    problems = []
    for path in arguments.outputs:
        try:
            if os.path.exists(path) and os.path.exists(source) and os.path.samefile(path, source):
                raise InputError(f"won't write over {path}, which is the input")
            dump(report, path)
        except InputError as problem:
            problems.append(problem)
    if problems:
        raise problems[0]


@contextlib.contextmanager
def _stdout() -> Iterator[None]:
    """A reader that has seen enough, such as `head`, is no failure."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        # Python would flush once more at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise InputError(f"can't write to standard output: {error.strerror}") from None
