"""Matrix products."""

from collections.abc import Sequence

from anftrace.shapes.demands import Clash, same
from anftrace.shapes.rules.broadcasting import broadcast, stretched
from anftrace.shapes.sizes import Shape, Size, show


def matmul(a: Shape, b: Shape, operands: tuple[int, int] = (0, 1)) -> Shape:
    for operand, shape in zip(operands, (a, b)):
        if not shape:
            raise Clash("a matrix product can't take a scalar", (operand, "rank"))
    same(a[-1], b[-2] if len(b) > 1 else b[0], "inner dimensions differ")
    return [*broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else [])]


def einsum(equation: str, operands: Sequence[Shape]) -> Shape:
    left, arrow, right = equation.replace(" ", "").replace("...", ".").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        raise Clash(
            f"`{equation}` has {len(terms)} terms for {len(operands)} operands", code="node.attribute"
        )
    by_letter: dict[str, Shape] = {}
    batches = []
    for operand, (term, shape) in enumerate(zip(terms, operands)):
        front, dots, back = term.partition(".")
        spare = len(shape) - len(front) - len(back)
        if spare < 0 or (spare and not dots):
            raise Clash(f"term `{term.replace('.', '...')}` doesn't fit {show(shape)}", (operand, "rank"))
        batches.append(shape[len(front) : len(front) + spare])
        own: dict[str, Size] = {}
        for letter, size in zip(front + back, shape[: len(front)] + shape[len(front) + spare :]):
            own[letter] = same(own[letter], size, f"the `{letter}` axes differ") if letter in own else size
        for letter, size in own.items():
            by_letter.setdefault(letter, []).append(size)
    sizes = {".": broadcast(*batches)}
    for letter, column in by_letter.items():
        deciding = [size for size in column if size.value != 1] or column
        sizes[letter] = [stretched(deciding, f"the `{letter}` axes differ")]
    if not arrow:
        right = "." + "".join(sorted(letter for letter in by_letter if left.count(letter) == 1))
    if unknown := set(right) - sizes.keys():
        raise Clash(f"`{min(unknown)}` in the result of `{equation}` is in no term", code="node.attribute")
    return [size for letter in right for size in sizes[letter]]
