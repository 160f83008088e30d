"""The sizes that Python compared in order to raise, as in `if x.shape[1] != 3: raise ValueError`."""

from __future__ import annotations

import ast
import linecache
import traceback
from collections.abc import Sequence
from types import FrameType

from anftrace.engines.torch.ir.integers import Comparison
from anftrace.shapes import Shape


def compared_for(error: BaseException, comparisons: Sequence[Comparison]) -> Shape:
    """The two sides of the last comparison in the test that led to this error, if it had one."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        own = [c for c in comparisons if c.code is frame.f_code and c.frame_id == id(frame)]
        if own and (test := _test_before(frame, line)):
            lines = range(test.lineno, (test.end_lineno or test.lineno) + 1)
            if own[-1].line in lines:
                return list(own[-1].sizes)
    return []


def _test_before(frame: FrameType, line: int) -> ast.expr | None:
    """The test of an `assert`, of the `if` around a `raise`, or that a checking function is given first."""
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError):
        return None

    def is_here(statement: ast.stmt) -> bool:
        return statement.lineno <= line <= (statement.end_lineno or statement.lineno)

    for node in ast.walk(tree):
        match node:
            case ast.Assert(test) | ast.Expr(ast.Call(args=[test, *_])) if is_here(node):
                return test
            case ast.If(test, body, orelse):
                if any(isinstance(step, ast.Raise) and is_here(step) for step in (*body, *orelse)):
                    return test
    return None
