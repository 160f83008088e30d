"""How small an expression can get when every name is at least 1, and the `min` and `max` that need to know.

A bound is sound, and not always tight: what it leaves open, the solver decides.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable

from anftrace.shapes.expressions import (
    Atom,
    Expression,
    Known,
    applied,
    constant_of,
    lone_atoms,
    summed,
    terms_of,
)

Bound = int | float  # a float only if it is infinite
_MOST_CASES = 3  # nested case splits on `min` and `max`, each of which multiplies the work
_MOST_EXPANDED = 6  # atoms in a product, whose expansion doubles with each


def lowest(value: Known) -> Bound:
    return value if isinstance(value, int) else _lowest(value, _MOST_CASES)


def highest(value: Known) -> Bound:
    return -lowest(-value)


def is_at_least(a: Known, b: Known) -> bool:
    return lowest(a - b) >= 0


Order = Callable[[Known, Known], bool]


def extreme(operation: str, values: Iterable[Known], is_at_least: Order = is_at_least) -> Known:
    """The `min` or `max`, without the values that can't decide it."""
    kept: list[Known] = []

    def beats(a: Known, b: Known) -> bool:
        return is_at_least(a, b) if operation == "max" else is_at_least(b, a)

    # Of two that are equal in fact, the shorter is met first, and stays.
    flat = (option for value in values for option in _options(operation, value))
    for value in sorted(flat, key=lambda value: 0 if isinstance(value, int) else value.weight):
        if not any(beats(other, value) for other in kept):
            kept = [*(other for other in kept if not beats(value, other)), value]
    return kept[0] if len(kept) == 1 else applied(operation, sorted(kept, key=terms_of))


def rebuilt(value: Known, replace: Callable[[str], Known], is_at_least: Order = is_at_least) -> Known:
    """Worked out again, with other values for the names or with more known of their order."""

    def of_atom(atom: Atom) -> Known:
        if not atom.operation:
            return replace(atom.name)
        operands = [rebuilt(operand, replace, is_at_least) for operand in atom.operands]
        if atom.operation == "//":
            return operands[0] // operands[1]
        return extreme(atom.operation, operands, is_at_least)

    result: Known = 0
    for product, coefficient in terms_of(value):
        result += functools.reduce(
            lambda term, atom: term * of_atom(atom), product, summed([((), coefficient)])
        )
    return result


def _options(operation: str, value: Known) -> list[Known]:
    """A `max` inside a `max` is opened: `max(N, 1) // 2 + 1` offers `N // 2 + 1` and 1."""
    found = list(lone_atoms(value))
    for atom, coefficient, rest in found if len(found) == 1 else ():
        inner = atom.operands if atom.operation == operation else []
        if divisor := atom.divisor:
            inner = [option // divisor for option in _options(operation, atom.operands[0])]
        if coefficient > 0 and len(inner) > 1:
            return [coefficient * option + rest for option in inner]
    return [value]


@functools.lru_cache(maxsize=4096)
def _lowest(value: Known, cases: int) -> Bound:
    if isinstance(value, int):
        return value
    bound = _term_by_term(value)
    # Terms that move together, as in `N - 2*(N//2)`, bound each other only once an atom is opened.
    found = list(lone_atoms(value)) if len(value.terms) - bool(constant_of(value)) > 1 else []
    for atom, coefficient, rest in sorted(found, key=lambda f: (f[0].operation == "max") == (f[1] > 0)):
        if atom.operation != "//" and cases:
            each = [_lowest(rest + coefficient * operand, cases - 1) for operand in atom.operands]
            is_above_all = (atom.operation == "max") == (coefficient > 0)
            return max(bound, max(each) if is_above_all else min(each))
        if divisor := atom.divisor:
            lost = divisor - 1 if coefficient > 0 else 0  # the most that rounding down takes away
            scaled = _lowest(rest * divisor + coefficient * (atom.operands[0] - lost), cases)
            return max(bound, -(-scaled // divisor)) if isinstance(scaled, int) else bound
    return bound


def _term_by_term(value: Expression) -> Bound:
    bound: Bound = 0
    for product, coefficient in value.terms:
        ends: tuple[Bound, Bound] = coefficient, coefficient
        for atom in product:
            corners = [_times(a, b) for a in ends for b in _range(atom)]
            ends = min(corners), max(corners)
        if isinstance(ends[0], float):
            return _counted_from_lowest(value)
        bound += ends[0]
    return bound


def _counted_from_lowest(value: Expression) -> Bound:
    """`A*B - A` is `(a + 1)*b` with a and b from 0 up, which shows that it is never negative."""
    if not 1 < max(len(product) for product, _ in value.terms) <= _MOST_EXPANDED:
        return -math.inf
    shifted: Known = 0
    for product, coefficient in value.terms:
        term: Known = coefficient
        for atom in product:
            if not isinstance(low := _range(atom)[0], int):
                return -math.inf
            term *= summed([((atom,), 1), ((), low)])
        shifted += term
    grows = all(coefficient > 0 for product, coefficient in terms_of(shifted) if product)
    return constant_of(shifted) if grows else -math.inf


@functools.lru_cache(maxsize=4096)
def _range(atom: Atom) -> tuple[Bound, Bound]:
    if not atom.operation:
        return 1, math.inf
    lows, highs = [lowest(o) for o in atom.operands], [highest(o) for o in atom.operands]
    if atom.operation != "//":
        pick = min if atom.operation == "min" else max
        return pick(lows), pick(highs)
    if divisor := atom.divisor:
        low, high = (end // divisor if isinstance(end, int) else end for end in (lows[0], highs[0]))
        return low, high
    return (0, highs[0]) if min(lows) >= 0 else (-math.inf, math.inf)


def _times(a: Bound, b: Bound) -> Bound:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    return 0 if a == 0 or b == 0 else math.inf if (a > 0) == (b > 0) else -math.inf
