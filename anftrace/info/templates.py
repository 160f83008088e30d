"""Formulas that arrive as text: an engine's template, such as "{0} // 2", or that of a stored report."""

import ast
import functools
import re
import warnings

from anftrace.info.formula import SLOT, WORDS, Formula

_SLOT = re.compile(r"\{([0-9]{1,9})\}")
_TIMES = re.compile(r"(?<=[\w)]) x (?=[\w(]|-\d)")
# Python can't parse a slot, "?" or "x" for times, so it is given these names, and "@" for the "x".
_SLOT_NAME, _UNKNOWN_NAME = "__slot_", "__unknown"
_SIGNS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.MatMult: "x",
    ast.Mult: "*",
    ast.FloorDiv: "//",
    ast.Div: "/",
    ast.Mod: "%",
}
_MAX_DEPTH = 100


@functools.lru_cache(maxsize=256)
def read_formula(text: str) -> Formula:
    """The tree of arithmetic. Any other text stays as it is, but for its slots."""
    if "@" in text or "#" in text:  # Python would take these for a product and a comment.
        return as_words(text)
    code = _TIMES.sub(" @ ", _SLOT.sub(rf"{_SLOT_NAME}\1", text).replace("?", _UNKNOWN_NAME))
    try:
        with warnings.catch_warnings(action="ignore"):
            return _tree(ast.parse(code, mode="eval").body, 0)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return as_words(text)


def as_words(text: str) -> Formula:
    """The text to the letter, with its slots open."""
    pieces = _SLOT.split(text)  # text, index, text, index, ...
    parts = (Formula(SLOT, value=int(p)) if i % 2 else Formula(value=p) for i, p in enumerate(pieces))
    return Formula(WORDS, tuple(parts))


def _tree(syntax: ast.expr, depth: int) -> Formula:
    if depth > _MAX_DEPTH:
        raise ValueError("too deep")
    match syntax:
        case ast.BinOp(op=sign) if type(sign) in _SIGNS:
            operands = []
            while isinstance(syntax, ast.BinOp) and type(syntax.op) is type(sign):  # A sum may be long.
                operands.append(syntax.right)
                syntax = syntax.left
            parts = [_tree(operand, depth + 1) for operand in (syntax, *reversed(operands))]
            return Formula(_SIGNS[type(sign)], tuple(parts))
        case ast.Call(ast.Name(name), arguments, []) if not name.startswith("__"):
            return Formula(name, tuple(_tree(argument, depth + 1) for argument in arguments))
        case ast.Name(name) if name.startswith(_SLOT_NAME):
            return Formula(SLOT, value=int(name.removeprefix(_SLOT_NAME)))
        case ast.Name(name) if name == _UNKNOWN_NAME:
            return Formula()
        case ast.Name(name) if _SLOT_NAME not in name and _UNKNOWN_NAME not in name:
            return Formula(value=name)
        case ast.Constant(int() | float()) | ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
            number, text = ast.literal_eval(syntax), ast.unparse(syntax)
            return Formula(value=number if type(number) is int else text)
    raise ValueError("no arithmetic")
