"""Matrix products."""

from anftrace import shapes
from anftrace.engines.onnx.operators.op import Op, rule
from anftrace.shapes import Clash, Shape, same


@rule("MatMul")
def matmul(op: Op) -> Shape:
    return shapes.matmul(op.axes(0), op.axes(1))


@rule("Gemm")
def gemm(op: Op) -> Shape:
    a = op.axes(0, 2 if op.version < 29 else None, least=1)
    *rows, inner = [*a[:-2], *a[-2:][::-1]] if op.attr("transA") else a
    other, columns = op.axes(1, 2)[:: -1 if op.attr("transB") else 1]
    same(inner, other, "inner dimensions differ")
    if op.rank(2) is not None:
        shapes.stretch(op.axes(2), [*rows, columns], "the bias", 2)
    return [*rows, columns]


@rule("Einsum")
def einsum(op: Op) -> Shape:
    equation, operands = op.attr("equation"), [op.axes(operand) for operand in range(len(op.inputs))]
    shape = shapes.einsum(equation, operands)
    terms, arrow, result = equation.replace(" ", "").partition("->")
    for operand, term in enumerate(terms.split(",") if arrow and "..." not in result else ()):
        if len(operands[operand]) > len(term.replace("...", "")):
            raise Clash(f"the result of `{equation}` lacks the axes that `...` stands for", (operand, "rank"))
    return shape


@rule("Det")
def determinant(op: Op) -> Shape:
    *batch, rows, columns = op.axes(0, least=2)
    same(rows, columns, "the matrix is not square")
    return batch
