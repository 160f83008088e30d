"""Expressions and claims as text, the way a person would write them. The text is Python, names aside."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from anftrace.shapes.claims import Claim, Junction, Relation
from anftrace.shapes.expressions import (
    Atom,
    Expression,
    Known,
    Product,
    common_factor,
    constant_of,
    exact_quotient,
    lone_atoms,
    names_in,
    summed,
    terms_of,
)

_SUM, _DIVISION, _PRODUCT, _ATOM = range(4)  # how tightly a text binds
_PLAIN_NAME = re.compile(r"[^\W\d][\w.]*(\[\d+\][\w.]*)*")  # such as `x.shape[1]`
_FLIPPED = {">=": "<=", "==": "==", "!=": "!="}


class _Text(NamedTuple):
    text: str
    binding: int

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def spelled(value: Known) -> str:
    """Without spaces, as in a shape."""
    return _Speller("", {}).expression(value).text


def stated(claim: Claim, symbols: Mapping[str, str] | None = None) -> str:
    """With spaces. `symbols` has other spellings for names."""
    return _Speller(" ", symbols or {}).claim(claim)


class _Speller:
    def __init__(self, space: str, symbols: Mapping[str, str]) -> None:
        self._space, self._symbols = space, symbols

    def claim(self, claim: Claim) -> str:
        if isinstance(claim, Junction):
            parts = (f"({self.claim(p)})" if isinstance(p, Junction) else self.claim(p) for p in claim.parts)
            return f" {claim.word} ".join(parts)
        return self._relation(claim) if isinstance(claim, Relation) else str(claim)

    def _relation(self, relation: Relation) -> str:
        for value, sign in (
            (relation.expression, relation.sign),
            (-relation.expression, _FLIPPED[relation.sign]),
        ):
            if remainder := as_remainder(value):
                dividend, divisor, excess = remainder
                modulo = self._divided(dividend, "%", divisor)
                return f"{modulo.text} {sign} {-excess}"
            if product := _as_product(value):
                return f"{self.expression(product[0]).text} {sign} {-product[1]}"
        plus = summed(term for term in relation.expression.terms if term[0] and term[1] > 0)
        minus = summed((product, -n) for product, n in relation.expression.terms if product and n < 0)
        constant = constant_of(relation.expression)
        left, sign, right = plus, str(relation.sign), minus - constant
        # The shorter side goes first. Of two alike, the one that lets the number be added.
        if plus == 0 or (minus != 0 and (_length(minus), -constant) < (_length(plus), constant)):
            left, sign, right = minus, _FLIPPED[relation.sign], plus + constant
        return f"{self.expression(left).text} {sign} {self.expression(right).text}"

    def expression(self, value: Known) -> _Text:
        if isinstance(value, int):
            return _Text(str(value), _ATOM if value >= 0 else _SUM)
        if len(value.terms) > 1 and len(parts := _factors(value)) > 1:
            return self._product(map(self.expression, parts))
        for atom, coefficient, rest in lone_atoms(value):
            # The normal form has (N+1)//2-1 where a person writes (N-1)//2.
            if coefficient == 1 and isinstance(rest, int) and atom.divisor and constant_of(atom.operands[0]):
                return self._divided(atom.operands[0] + rest * atom.divisor, "//", atom.divisor)
        (product, coefficient), *others = sorted(value.terms, key=lambda term: (term[1] < 0, not term[0]))
        first = self._term(product, abs(coefficient))
        text = first.text if coefficient > 0 else f"-{first.within(_PRODUCT)}"
        for product, n in others:
            text = self._joined("+" if n > 0 else "-", (text, self._term(product, abs(n)).within(_DIVISION)))
        return _Text(text, _SUM if others or coefficient < 0 else first.binding)

    def _term(self, product: Product, coefficient: int) -> _Text:
        number = [_Text(str(coefficient), _ATOM)] if coefficient != 1 or not product else []
        return self._product([*number, *map(self._atom, product)])

    def _product(self, factors: Iterable[_Text]) -> _Text:
        first, *others = factors
        if not others:
            return first
        return _Text(self._joined("*", (factor.within(_PRODUCT) for factor in (first, *others))), _PRODUCT)

    def _atom(self, atom: Atom) -> _Text:
        if not atom.operation:
            name = self._symbols.get(atom.name, atom.name)
            # Inside an expression, a name such as `len-1` gets brackets.
            return _Text(name, _ATOM if _PLAIN_NAME.fullmatch(name) else _SUM)
        if atom.operation == "//":
            return self._divided(atom.operands[0], "//", atom.operands[1])
        operands = sorted(atom.operands, key=lambda operand: isinstance(operand, int))
        listed = f",{self._space}".join(self.expression(operand).text for operand in operands)
        return _Text(f"{atom.operation}({listed})", _ATOM)

    def _divided(self, dividend: Known, sign: str, divisor: Known) -> _Text:
        sides = self.expression(dividend).within(_DIVISION), self.expression(divisor).within(_ATOM)
        return _Text(self._joined(sign, sides), _DIVISION)

    def _joined(self, sign: str, texts: Iterable[str]) -> str:
        return f"{self._space}{sign}{self._space}".join(texts)


def as_remainder(value: Known) -> tuple[Known, Known, int] | None:
    """`value` as `dividend % divisor + excess`, if it is that."""
    for product, _ in terms_of(value):
        for atom in product:
            if atom.operation == "//":
                dividend, divisor = atom.operands
                if isinstance(excess := value - dividend % divisor, int):
                    return dividend, divisor, excess
    return None


def _as_product(value: Known) -> tuple[Known, int] | None:
    """`value` as a product of sums plus a number: `A*B - A - B` is `(A-1)*(B-1) - 1`."""
    coefficients = dict(terms_of(value))
    top = max(coefficients, key=len)
    if len(top) < 2 or top[:1] not in coefficients or top[1:] not in coefficients:
        return None
    constant, remainder = divmod(coefficients[top[:1]] * coefficients[top[1:]], coefficients[top])
    product = value - constant_of(value) + constant
    if remainder or not isinstance(product, Expression) or len(_factors(product)) < 2:
        return None
    return product, constant_of(value) - constant


def _factors(value: Expression) -> list[Known]:
    """Those that show at once: what all terms share, and sums over different names."""
    if all(len(product) < 2 for product, _ in value.terms) or _leading(value) < 0:
        return [value]
    number, shared = common_factor(value)
    found: list[Known] = [summed([(shared, number)])]
    rest = exact_quotient(value, found[0]) or 1
    for name in sorted(value.names):
        # If `rest` is f(name) * g(others), its terms with any one product of the others are a multiple of f.
        rows: dict[Product, list[tuple[Product, int]]] = {}
        for product, coefficient in terms_of(rest):
            own = tuple(atom for atom in product if name in names_in(summed([((atom,), 1)])))
            rows.setdefault(tuple(a for a in product if a not in own), []).append((own, coefficient))
        row = summed(rows[max(rows, key=len)])
        factor = exact_quotient(row, common_factor(row)[0]) or 1
        if len(rows) > 1 and factor not in (1, -1) and (quotient := exact_quotient(rest, factor)) is not None:
            found, rest = [*found, factor], quotient
    return [factor for factor in (*found, rest) if factor != 1]


def _leading(value: Known) -> int:
    return max(terms_of(value), key=lambda term: len(term[0]))[1]


def _length(value: Known) -> int:
    return value.weight if isinstance(value, Expression) else 0
