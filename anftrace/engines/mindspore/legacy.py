"""The lines of 1.x's `analyze_fail.dat`, rewritten in the syntax of 2.x."""

import re
from collections.abc import Iterable, Iterator

_TITLE = re.compile(r"# \[No\.\d+\] (\S+)")
_HEADER = re.compile(r"funcgraph (fg_\d+)(?:\[(fg_\d+)\])?\(")
_PARAMETER = re.compile(r"[ ,]*+(%para\d+)(.*)")
_STATEMENT = re.compile(r" {1,8}(?:%\d+ |Primitive::[Rr]eturn)")
_PARAMETER_USE = re.compile(r"%para\d+\b")
_CALLED_GRAPH = re.compile(r"\b(fg_\d+)=([^\s,(]+)")


def is_legacy(lines: Iterable[str]) -> bool:
    return any(map(_HEADER.match, lines))


def modernised(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Each line keeps its number. Graphs and parameters get the names that comments gave them."""
    names: dict[str, str] = {}
    title = ""
    for number, line in lines:
        if named := _TITLE.match(line):
            title = named[1]
            yield number, f"subgraph instance: {title}"
        elif header := _HEADER.match(line):
            names[header[1]] = title or header[1]
            parent = f" parent: [subgraph @{names.get(header[2], header[2])}]" if header[2] else ""
            yield number, f"subgraph @{names[header[1]]}{parent}("
        elif _STATEMENT.match(line):
            yield from ((number, part) for part in _statement(line, names))
        elif parameter := _PARAMETER.match(line):
            declared, _, name = parameter[2].rpartition("# ")
            names[parameter[1]] = f"{parameter[1]}_{name.strip()}"
            yield number, f"{names[parameter[1]]}{declared.rstrip()},"
        else:
            yield number, line


def _statement(line: str, names: dict[str, str]) -> Iterator[str]:
    line, _, scope = line.partition(" #scope: ")
    code, _, comments = line.partition("    #(")
    argument_types, _, graphs = comments.partition("    # ")
    called = dict(_CALLED_GRAPH.findall(graphs))
    code = _PARAMETER_USE.sub(lambda use: names.get(use[0], use[0]), code)
    code = re.sub(r"FuncGraph::(fg_\d+)", lambda use: f"@{called.get(use[1], use[1])}", code)
    result, equals, call = code.partition(" = ")
    result, _, result_type = result.partition(" : ")
    yield f"{result} = {call}" if equals else code
    if argument_types:
        yield f"      : ({argument_types.rstrip()} -> ({result_type})"
    yield f"      #scope: {scope}"
