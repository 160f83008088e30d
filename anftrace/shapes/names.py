"""The names that a model gives its sizes."""

from __future__ import annotations

import ast
import operator
import warnings
from collections.abc import Container, Iterable, Mapping

from anftrace.shapes.bounds import extreme, rebuilt
from anftrace.shapes.expressions import Dim, Expression, Known

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_MOST_NODES = 80  # of a name's syntax tree: a product of sums grows fast when it is multiplied out


def read_names(texts: Iterable[str]) -> dict[str, Known]:
    """What each name stands for.

    One that spells an expression over the others, such as `past + 1` beside `past`, is that expression. Any
    other is a size of its own: `len-1` where there is no `len`, or `p2o.DynamicDimension.0`.
    """
    names = dict.fromkeys(texts)
    return {name: _read(name, names) for name in names}


def with_numbers(value: Known, numbers: Mapping[str, int]) -> Dim:
    """With numbers for some of its names."""
    try:
        return rebuilt(value, lambda name: numbers.get(name, Expression.named(name)))
    except ZeroDivisionError:
        return None


def _read(text: str, names: Container[str]) -> Known:
    if text.isidentifier() or Expression.named(text).names != {text}:
        return Expression.named(text)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.strip(), mode="eval").body
        if sum(1 for _ in ast.walk(tree)) <= _MOST_NODES and isinstance(
            value := _value(tree, names), Expression
        ):
            return value
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError, MemoryError):
        pass
    return Expression.named(text)


def _value(node: ast.expr, names: Container[str]) -> Known:
    match node:
        case ast.Name(name) if name in names:
            return Expression.named(name)
        case ast.Constant(int(number)):
            return number
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, names)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            result: Known = _OPERATORS[type(sign)](_value(left, names), _value(right, names))
            return result
        # Exporters print SymPy's spellings.
        case ast.Call(ast.Name("floor"), [ast.BinOp(left, ast.Div(), right)], []):
            return _value(left, names) // _value(right, names)
        case ast.Call(ast.Name("min" | "max" | "Min" | "Max" as operation), [_, _, *_] as operands, []):
            return extreme(operation.lower(), [_value(operand, names) for operand in operands])
    raise ValueError("it is no arithmetic over the names")
