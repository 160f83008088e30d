"""Expressions that are short for others. Nothing covered has an effect, so a part may be written twice."""

import ast


def expanded(node: ast.expr, *, is_condition: bool = False) -> ast.expr:
    """`and`, `or` and chained comparisons as conditionals. Of a condition only the truth counts."""

    def here(made: ast.expr) -> ast.expr:
        return ast.copy_location(made, node)

    match node:
        case ast.Compare(left, ops, rights) if len(ops) > 1:
            links = [here(ast.Compare(a, [op], [b])) for a, op, b in zip([left, *rights], ops, rights)]
            return expanded(here(ast.BoolOp(ast.And(), links)), is_condition=is_condition)
        case ast.BoolOp(op, [first, *others]):
            rest, early = others[0] if len(others) == 1 else here(ast.BoolOp(op, others)), first
            if is_condition:
                rest = here(ast.UnaryOp(ast.Not(), here(ast.UnaryOp(ast.Not(), rest))))
                early = here(ast.Constant(isinstance(op, ast.Or)))
            return here(ast.IfExp(first, *((early, rest) if isinstance(op, ast.Or) else (rest, early))))
    return node
