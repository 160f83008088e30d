"""What each command does."""

import contextlib
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from anftrace import InputError, Report, dump, print_traceback
from anftrace.cli.targets import engine_for
from anftrace.engines._shared.files import read_text

_SHOW_A_GRAPH = (".ir", ".dot", ".svg", ".png", ".pdf")


def check(arguments: Namespace) -> int:
    engine, options = engine_for(arguments)
    report = _quietly(engine.check, arguments, **options)
    _print(report, arguments.format)
    files = [(path, report) for path in arguments.outputs]
    if any(map(_shows_a_graph, arguments.outputs)) and not any(d.graph for d in report.diagnostics):
        # With no fault to centre on, the whole model is what there is to see.
        whole = _quietly(engine.snapshot, arguments, around=None, **options)
        drawn = replace(report, graph=whole.graph, listing=whole.listing)
        files = [(path, drawn if _shows_a_graph(path) else report) for path in arguments.outputs]
    _write(files, arguments.target)
    has_doubts = report.verdict == "undecided" or any(d.severity == "warning" for d in report.diagnostics)
    return int(report.verdict == "error" or (arguments.strict and has_doubts))


def draw(arguments: Namespace) -> int:
    engine, options = engine_for(arguments)
    report = _quietly(engine.snapshot, arguments, around=arguments.around, **options)
    _print(report, "text")
    _write([(path, report) for path in arguments.outputs], arguments.target)
    return int(report.verdict == "error")


def show(arguments: Namespace) -> int:
    text = read_text(arguments.file)
    try:
        report = Report.from_json(text)
    except InputError as error:
        raise InputError(f"{arguments.file}: {error}") from None
    _print(report, arguments.format)
    _write([(path, report) for path in arguments.outputs], arguments.file)
    return int(report.verdict == "error")


def _quietly(run: Callable[..., Report], arguments: Namespace, **options: object) -> Report:
    """A model's own code may print, and standard output is for the report alone."""
    with contextlib.redirect_stdout(sys.stderr):
        return run(arguments.target, arguments.inputs, **options)


def _shows_a_graph(path: str) -> bool:
    return path.lower().endswith(_SHOW_A_GRAPH)


def _print(report: Report, format: str) -> None:
    """This comes first, so that a file that can't be written costs nobody the report."""
    with _stdout():
        if format == "json":
            print(report.to_json())
        else:
            print_traceback(report, file=sys.stdout)


def _write(files: Sequence[tuple[str, Report]], source: str) -> None:
    problems = []
    for path, report in files:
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
