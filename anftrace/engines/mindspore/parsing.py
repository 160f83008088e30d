"""From the text of a dump to its records. A line that makes no sense is counted, and never fatal."""

from __future__ import annotations

import itertools
import re

from anftrace import Location, Value
from anftrace.engines.mindspore import brackets, legacy
from anftrace.engines.mindspore.dump import Dump, Graph, Statement
from anftrace.engines.mindspore.types import parse_type

_MARKER = re.compile(r"#-{8,}+> ?([0-9]{1,9})$")
_STATEMENT = re.compile(r"(%[0-9]+)(?:\(([^()]*)\))? = |(?:Primitive::)?[Rr]eturn[({]")
_HEADER = re.compile(r"subgraph @([^\s(]++)(?: parent: \[subgraph @([^\s\]]+)\])?[^(]{0,200}\(")
_SPAN = re.compile(r"[:(]([0-9]{1,9})(?:~([0-9]{1,9}))?\)?(?:, ([0-9]{1,9})(?:~([0-9]{1,9}))?)?(?=/|$)")
_TRACEBACK_ENTRY = re.compile(r"# [0-9]+ In file ")
_FOOTERS = ("# The total of function graphs", "# num of function graphs", "# Num of function graphs")
_BANNERS = ("# The following shows the last analyze fail", "# 1.This file shows the parsed IR", "# [No.1] ")
_MADE_UP_NAME = re.compile(r"CNode|Parameter_\d|^\d*$")


def parse(text: str) -> Dump | None:
    """None if the text is no dump."""
    *lines, last = text.split("\n")
    # A line that was cut may still look whole: `model.py:1` for `model.py:18`.
    if last.strip() == "}" or last.startswith(_FOOTERS):
        lines.append(last)
    lines = [line.rstrip() for line in lines]
    reader = _GraphReader()
    numbered = enumerate(lines, 1)
    for number, line in legacy.modernised(numbered) if legacy.is_legacy(lines) else numbered:
        reader.feed(number, line)
    reader.finish_statement()
    dump = reader.dump
    dump.message = "\n".join(_section(lines, "- Caught exception")).strip()
    entries = itertools.pairwise([*_section(lines, "- The Traceback of Net Construct Code"), ""])
    found = (parse_location(line, source) for line, source in entries if _TRACEBACK_ENTRY.match(line))
    dump.traceback = [location for location in found if location]
    is_marked = any(s.depth is not None for graph in dump.graphs for s in graph.statements)
    # MindSpore's other IR files have the same graphs, but no failure.
    return dump if dump.message or is_marked or any(line.startswith(_BANNERS) for line in lines) else None


def parse_location(line: str, source: str = "") -> Location | None:
    """Read `In file PATH:L~L2, C~C2/source/`."""
    rest = line.partition("In file ")[2]
    if not (span := _SPAN.search(rest)):
        return None
    first, last, start, end = (None if number is None else int(number) for number in span.groups())
    return Location(
        rest[: span.start()],
        first,
        None if start is None else start + 1,
        last or first,
        None if end is None else end + 1,
        text=rest[span.end() + 1 :].rpartition("/")[0] or source or None,
        recorded=True,
    )


def _section(lines: list[str], title: str) -> list[str]:
    start = next((index for index, line in enumerate(lines) if line.startswith(title)), len(lines))
    ends = ("-" * 20, "# " + "=" * 20, "# IR entry", "subgraph ")
    return list(itertools.takewhile(lambda line: not line.startswith(ends), lines[start + 2 :]))


class _GraphReader:
    def __init__(self) -> None:
        self.dump = Dump()
        self.graph: Graph | None = None  # while inside its braces
        self.in_parameters = False
        self.location: Location | None = None  # for the next graph
        self.depth: int | None = None  # for the next statement
        self.statement: Statement | None = None
        self.code: list[str] = []  # the statement's lines: a constant may take many
        self.code_start = 0

    def feed(self, number: int, line: str) -> None:
        bare = line.lstrip()
        if header := _HEADER.match(line):
            self.finish_statement()
            self.graph = Graph(header[1], header[2], self.location)
            self.dump.graphs.append(self.graph)
            self.location = self.depth = None
            self.parameters(self.graph, line[header.end() :])
        elif line.startswith(("subgraph instance", *_FOOTERS)) or line == "}":
            self.finish_statement()
            self.graph = self.location = None
            self.dump.is_complete |= line.startswith(_FOOTERS)
        elif self.graph is None:
            if line.startswith("# In file "):
                self.location = parse_location(line)
            elif line.startswith("%para"):
                token, self.dump.parameters[token] = _parameter(line)
                if "has_default" in line:
                    self.dump.weights.add(token)
        elif self.in_parameters:
            self.parameters(self.graph, bare)
        elif bare and not self.body(self.graph, number, bare):
            self.dump.unread_lines.append(number)

    def parameters(self, graph: Graph, text: str) -> None:
        self.in_parameters = not text.endswith(") {")
        items = brackets.split(text.removesuffix(") {"), angles=True)
        graph.parameters.update(_parameter(item) for item in items if item.startswith("%para"))

    def body(self, graph: Graph, number: int, line: str) -> bool:
        """Take in a line of a graph's body, and say whether it could be read."""
        if marker := _MARKER.match(line):
            self.finish_statement()
            self.depth = int(marker[1])
        elif start := _STATEMENT.match(line):
            self.finish_statement()
            self.statement = Statement(start[1] or "", _variable(start[2] or ""), "?", [], depth=self.depth)
            graph.statements.append(self.statement)
            self.code, self.code_start, self.depth = [line[start.end() if start[1] else 0 :]], number, None
        elif self.statement is None:
            return line.startswith("#")
        elif line.startswith((": (", ":(")):
            self.finish_code()
            return _read_types(self.statement, line)
        elif line.startswith("#scope:"):
            self.finish_code()
            self.statement.scope = line.removeprefix("#scope:").strip(" ()")
        elif line.startswith("# In file ") and (location := parse_location(line)):
            self.finish_code()
            self.statement.location = self.statement.location or location
            if not line.endswith("/"):  # 1.x puts the variable after the source.
                self.statement.variable = self.statement.variable or _variable(line.rpartition("/#")[2])
        elif self.code:
            self.code.append(line)
        else:
            return line.startswith("#")
        return True

    def finish_code(self) -> None:
        if self.statement and self.code:
            if parts := brackets.partition(" ".join(self.code)):
                callee, arguments, self.statement.attributes = parts
                self.statement.callee = callee.removeprefix("call ")
                self.statement.arguments = brackets.split(arguments)
            else:
                self.dump.unread_lines.append(self.code_start)
        self.code = []

    def finish_statement(self) -> None:
        self.finish_code()
        self.statement = None


def _parameter(text: str) -> tuple[str, Value | None]:
    name, _, declared = text.partition(":")
    return name.strip(), parse_type(declared.partition("  :")[0])


def _variable(name: str) -> str | None:
    name = name.rpartition("$")[2].lstrip("фΦ")
    return name if name.isidentifier() and not _MADE_UP_NAME.search(name) else None


def _read_types(statement: Statement, line: str) -> bool:
    if not (parts := brackets.partition(line)):
        return False
    types = [parse_type(text) for text in brackets.split(parts[1], angles=True)]
    result = brackets.partition(parts[2])
    statement.result_type = parse_type(result[1]) if result else None
    if len(types) == len(statement.arguments):
        statement.argument_types = types
    return len(types) == len(statement.arguments)
