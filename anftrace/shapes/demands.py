"""What a rule demands of sizes. Each demand is proved, raises a `Clash`, or is recorded as a condition."""

from __future__ import annotations

from anftrace.shapes.claims import UNSURE, Claim
from anftrace.shapes.conditions import Part, record
from anftrace.shapes.sizes import Size, agreed, as_size


class Clash(Exception):
    """A rule's verdict that its operands can't work. `blame` holds sizes, or pairs of operand and facet."""

    def __init__(self, message: str, *blame: Size | Part, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.blame: list[Part] = []
        for item in blame:
            self.blame += item.sources(only_known=True) if isinstance(item, Size) else [item]


def require(claim: Claim, complaint: str, *blame: Size | Part, code: str | None = None) -> None:
    """Demand any claim, such as `(k <= n) | n.equals(1)`. The rest makes the `Clash` if it is false."""
    if claim is UNSURE:
        record(claim)
    elif claim is not True:
        clash = Clash(complaint, *blame, code=code)
        if claim is False:
            raise clash
        record(claim, complaint, clash.blame, code)


def same(a: Size, b: Size | int, complaint: str) -> Size:
    """The size that both must be."""
    b = as_size(b)
    if a.value != b.value or a.value is None:
        require(a.equals(b), f"{complaint}: {a} vs {b}", a, b)
    return agreed([a, b])


def at_least(size: Size, least: Size | int, complaint: str) -> None:
    if (claim := size >= least) is not True:
        require(claim, f"{complaint}: {size} vs {least}", size, as_size(least))


def divisible(size: Size, by: Size | int, complaint: str) -> Size:
    """The quotient, which must be whole."""
    by = as_size(by)
    if (claim := (by >= 1) & (size % by).equals(0)) is not True:
        require(claim, f"{complaint}: {size} is not a multiple of {by}", size, by)
    return size if by.value == 1 and not by.source else size // by
