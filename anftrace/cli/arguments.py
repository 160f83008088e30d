"""The commands and their flags."""

import argparse
import re
from typing import NoReturn

from anftrace import InputError
from anftrace.cli import commands, targets


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def parser() -> argparse.ArgumentParser:
    root = _Parser(
        prog="anftrace",
        description="Explain failed type and shape inference: where, under which calls, and why.",
        epilog="Exit status: 0 no error found, 1 an error in the model, 2 could not run.",
    )
    subcommands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)

    check = subcommands.add_parser("check", help="find the faults in a model without running it")
    _add_target(check)
    check.add_argument("--strict", action="store_true", help="also exit 1 on a warning or an undecided node")
    _add_outputs(check)
    check.set_defaults(run=commands.check)

    draw = subcommands.add_parser("draw", help="draw or list a model's graph, with its inferred types")
    _add_target(draw)
    draw.add_argument(
        "--around", metavar="NAME", help="show only this node, value or module, and what is near"
    )
    draw.add_argument(
        "-o", "--output", metavar="FILE", action="append", dest="outputs", required=True,
        help="write .svg, .png, .pdf, .dot, .ir, .json or .txt; repeat it",
    )  # fmt: skip
    draw.set_defaults(run=commands.draw)

    show = subcommands.add_parser("show", help="print or draw a saved report")
    show.add_argument("file", metavar="FILE", help="a report saved as .json")
    _add_outputs(show)
    show.set_defaults(run=commands.show)
    return root


def _add_target(command: argparse.ArgumentParser) -> None:
    command.add_argument("target", metavar="TARGET", help=targets.TARGETS)
    command.add_argument(
        "--input",
        metavar="SPEC",
        action="append",
        dest="inputs",
        help="such as 'x=f32[1,3,224,224]'; repeat it",
    )
    command.add_argument(
        "--dim", metavar="NAME=N", action="append", dest="dims", type=_dim, help="a number for a named size"
    )
    command.add_argument(
        "--engine",
        metavar="NAME",
        choices=list(targets.ENGINES),
        help="%(choices)s; by default TARGET decides",
    )
    command.add_argument("--inline", action="store_true", help="inline calls first (built-in engine)")


def _add_outputs(command: argparse.ArgumentParser) -> None:
    command.add_argument("--format", choices=("text", "json"), default="text", help="what to print")
    command.add_argument(
        "-o", "--output", metavar="FILE", action="append", dest="outputs", default=[],
        help="also write .txt, .json, .ir, .dot, .svg, .png or .pdf; repeat it",
    )  # fmt: skip


def _dim(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"\s*(.+?)\s*=\s*([0-9]{1,18})\s*", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"write it like batch=4, not {text!r}")
    return match[1], int(match[2])
