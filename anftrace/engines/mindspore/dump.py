"""What a dump says, as it says it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from anftrace import Location, Value

# The parser cuts a function at each `if` and loop, and puts signs such as ✓ or 2↓ before the pieces' names.
_GRAPH_NAME = re.compile(r"(?:\d{1,9}_)*+((?:\d{0,9}\W)*+)(.*)", re.DOTALL)
_SERIAL = re.compile(r"[._]\d{1,12}$")
# A build from source is in no site-packages.
_FRAMEWORK = re.compile(r"(^|[/\\])mindspore[/\\](ops|nn|mint|numpy|common|graph|train|_extends)[/\\]")


@dataclass(eq=False, slots=True)
class Statement:
    """One line of IR. A type is None where the dump has none."""

    result: str
    variable: str | None
    callee: str
    arguments: list[str]
    attributes: str = ""
    argument_types: list[Value | None] = field(default_factory=list)
    result_type: Value | None = None
    scope: str = ""
    location: Location | None = None
    depth: int | None = None  # the number on its marker


@dataclass(eq=False, slots=True)
class Graph:
    name: str
    parent: str | None = None
    location: Location | None = None
    parameters: dict[str, Value | None] = field(default_factory=dict)
    statements: list[Statement] = field(default_factory=list)

    @property
    def function(self) -> str:
        return function_name(self.name.partition("_")[2] if self._is_inline else self.name)

    @property
    def is_block(self) -> bool:
        """Whether this is a piece of a function: a branch, a loop's test or body, or what follows them."""
        return is_block_name(self.name) or self._is_inline

    @property
    def _is_inline(self) -> bool:
        """A comprehension or an `assert` is a graph of its own, named after the function around it."""
        kind, _, rest = self.name.partition("_")
        if kind == "assert":
            return not self.parameters and any(s.callee == "raise" for s in self.statements[-2:])
        return kind == "G" and function_name(rest) == function_name(self.parent or "")


@dataclass(slots=True)
class Dump:
    message: str = ""
    traceback: list[Location] = field(default_factory=list)
    parameters: dict[str, Value | None] = field(default_factory=dict)
    weights: set[str] = field(default_factory=set)  # those of the parameters that are no inputs
    graphs: list[Graph] = field(default_factory=list)
    is_complete: bool = False
    unread_lines: list[int] = field(default_factory=list)


def is_block_name(graph: str) -> bool:
    match = _GRAPH_NAME.match(graph)
    return bool(match and match[1])


def function_name(graph: str) -> str:
    """`✓__main___Net_construct_12` gives `Net.construct`."""
    match = _GRAPH_NAME.match(graph)
    name = _SERIAL.sub("", match[2] if match else graph) or graph
    if name.endswith("_lambda_"):
        return "<lambda>"
    if not name.endswith("_construct"):
        return name
    # Underscores stand for the module's dots too, so only a capital tells where the class begins.
    words = name.removesuffix("_construct").split("_")
    first = next((index for index, word in enumerate(words) if word[:1].isupper()), len(words) - 1)
    return f"{'_'.join(words[first:])}.construct"


def in_framework(location: Location | None) -> bool:
    return location is not None and bool(_FRAMEWORK.search(location.file or ""))


def in_users_code(location: Location | None) -> bool:
    return location is not None and not location.in_library and not in_framework(location)
