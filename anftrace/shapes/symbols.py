"""Arithmetic on sizes that may be symbols. A result is a number, a short expression, or None for unknown.

Equal text means equal size. Different text means nothing, so this only has to be sound, not complete.
"""

import functools
import re
from collections import Counter

Dim = int | str | None
_LONGEST = 48
_NAME = re.compile(r"[^\W\d]\w*")


def add(a: Dim, b: Dim) -> Dim:
    if a is None or b is None:
        return None
    (left, m), (right, n) = _offset(a), _offset(b)
    if left and right:
        base = multiply(2, left) if left == right else "+".join(sorted([_term(left), _term(right)]))
    else:
        base = left or right
    if base is None or not (left or right):
        return None if base is None else m + n
    return base if m + n == 0 else _short(f"{base}{m + n:+}")


def subtract(a: Dim, b: Dim) -> Dim:
    if a is None or b is None:
        return None
    if isinstance(b, int):
        return add(a, -b)
    (left, m), (right, n) = _offset(a), _offset(b)
    return m - n if left == right else _short(f"{a}-{_atom(b)}")


def multiply(a: Dim, b: Dim) -> Dim:
    if a == 0 or b == 0:
        return 0
    if a is None or b is None:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    (m, left), (n, right) = _factors(a), _factors(b)
    return _product(m * n, [*left, *right])


def divide(a: Dim, b: Dim) -> Dim:
    """Rounding down."""
    if a is None or b is None or b == 0:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    (m, left), (n, right) = _factors(a), _factors(b)
    if n and m % n == 0 and Counter(right) <= Counter(left):
        return _product(m // n, list((Counter(left) - Counter(right)).elements()))
    return _short(f"{_atom(a)}//{_atom(b)}")


def names(dim: Dim) -> set[str]:
    return set(_NAME.findall(dim)) if isinstance(dim, str) else set()


def _short(text: str) -> str | None:
    return text if len(text) <= _LONGEST else None


def _outline(text: str) -> str:
    """The text with whatever stands in parentheses blanked out."""
    depth, kept = 0, []
    for char in text:
        depth += char == "("
        kept.append("_" if depth else char)
        depth -= char == ")"
    return "".join(kept)


def _atom(dim: int | str) -> str:
    text = str(dim)
    return text if re.fullmatch(r"\w+", _outline(text)) else f"({text})"


def _term(text: str) -> str:
    return text if re.fullmatch(r"[\w*/]+", _outline(text)) else f"({text})"


def _offset(dim: int | str) -> tuple[str, int]:
    """A size as an expression plus a number."""
    if isinstance(dim, int):
        return "", dim
    match = re.fullmatch(r"(.*[\w)])([-+][0-9]{1,18})", dim)
    return (match[1], int(match[2])) if match else (dim, 0)


@functools.lru_cache(maxsize=1024)
def _factors(dim: int | str) -> tuple[int, tuple[str, ...]]:
    if isinstance(dim, int):
        return dim, ()
    outline = _outline(dim)
    if not re.fullmatch(r"\w+(\*\w+)*", outline):
        return 1, (f"({dim})",)
    number, atoms = 1, []
    for match in re.finditer(r"\w+", outline):
        factor = dim[match.start() : match.end()]
        if factor.isdecimal():
            number *= int(factor)
        else:
            atoms.append(factor)
    return number, tuple(atoms)


def _product(number: int, atoms: list[str]) -> Dim:
    if not atoms:
        return number
    if number == 1 and len(atoms) == 1:
        return atoms[0][1:-1] if atoms[0].startswith("(") and atoms[0].endswith(")") else atoms[0]
    return _short("*".join(([] if number == 1 else [str(number)]) + sorted(atoms)))
