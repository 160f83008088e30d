"""Which names a piece of Python reads and writes."""

import ast
from collections.abc import Iterable, Iterator

Function = ast.FunctionDef | ast.Lambda
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def walk_scope(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every node of one scope. A nested scope is given, but not entered."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, _SCOPES + _COMPREHENSIONS):
            pending += ast.iter_child_nodes(node)


def contains(roots: Iterable[ast.AST], *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in walk_scope(roots))


def writes(roots: Iterable[ast.AST]) -> list[tuple[str, ast.AST]]:
    """Each binding of a name, with the node that makes it."""
    found: list[tuple[str, ast.AST]] = []
    for node in walk_scope(roots):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()):
                found.append((name, node))
            case ast.alias(name, alias):
                found.append((alias or name.partition(".")[0], node))
            case _ if isinstance(bound := getattr(node, "name", None), str):  # def, class, except, match
                found.append((bound, node))
    return found


def changes(roots: Iterable[ast.AST]) -> set[str]:
    roots = list(roots)
    return {name for name, _ in writes(roots)} | mutated(roots)


def mutated(roots: Iterable[ast.AST]) -> set[str]:
    """The names whose object may be changed in place, as by `xs.append(x)`."""
    found: set[str] = set()
    for node in walk_scope(roots):
        match node:
            case (
                ast.Expr(ast.Call(ast.Attribute(ast.Name() as owner)))
                | ast.Attribute(owner, _, ast.Store())
                | ast.Subscript(owner, _, ast.Store() | ast.Del())
            ):
                found |= reads([owner])
    return found


def parameters(function: Function) -> list[str]:
    return [argument.arg for argument in ast.walk(function.args) if isinstance(argument, ast.arg)]


def body_of(function: Function) -> list[ast.stmt]:
    if isinstance(function, ast.Lambda):
        return [ast.copy_location(ast.Return(function.body), function.body)]
    return function.body


def locals_of(function: Function) -> set[str]:
    return {*parameters(function), *(name for name, _ in writes(body_of(function)))}


def reads(roots: Iterable[ast.AST]) -> set[str]:
    found = set()
    for node in walk_scope(roots):
        match node:
            case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)):
                found.add(name)
            case ast.FunctionDef() | ast.Lambda():
                found |= reads(body_of(node)) - locals_of(node)
    return found


def live_before(statements: list[ast.stmt], after: set[str]) -> set[str]:
    """The names whose values may still be read. Only these need to be joined or carried."""
    live = after
    for statement in reversed(statements):
        match statement:
            case ast.Return():
                live = reads([statement])
            case ast.If(test, body, otherwise):
                live = reads([test]) | live_before(body, live) | live_before(otherwise, live)
            case ast.For(target, iterable, body):
                live = live | reads([iterable]) | (live_before(body, set()) - changes([target]))
            case ast.While(test, body):
                live = live | reads([test]) | live_before(body, set())
            case ast.Assign() | ast.FunctionDef():
                live = (live - {name for name, _ in writes([statement])}) | reads([statement])
            case _:
                live = live | reads([statement])
    return live
