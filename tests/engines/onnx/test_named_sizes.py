"""Names, expressions over them, and conditions that can't all hold."""

import pytest
from expectations import CASES, assert_clean, faults, only_fault
from onnx_text import check, inferred, model

from anftrace import InputError, format_text
from anftrace.engines import onnx


@pytest.mark.parametrize("name", ["dim_name_dots", "dim_name_hyphen", "dim_name_spaces"])
def test_an_odd_name_is_no_fault(name):
    report = onnx.check(CASES / "runtime" / f"{name}.onnxtxt")
    assert report.verdict == "ok"
    assert_clean(report)


def test_dim_fills_a_name_that_spells_an_expression():
    path, dims = CASES / "runtime/dim_expression.onnxtxt", {"batch": 1, "past_sequence_length": 5}
    assert "8 vs 6" in only_fault(onnx.check(path, dims=dims | {"sequence_length": 3})).message
    assert_clean(onnx.check(path, dims=dims | {"sequence_length": 1}))
    assert_clean(onnx.check(path, dims=dims | {"sequence_length": 3, "past_sequence_length + 1": 8}))


def test_an_expression_may_not_come_out_negative():
    with pytest.raises(InputError, match="`n - 3`"):
        check('g (float[n] a, float["n - 3"] b) => (y) { y = Concat<axis=0>(a, b) }', dims={"n": 2})


def test_equal_expressions_need_no_condition():
    report = onnx.check(CASES / "accepts/thrice.onnxtxt")
    assert (report.verdict, report.diagnostics) == ("ok", ())


def test_conditions_that_cant_all_hold_are_an_error_at_both_places():
    report = onnx.check(CASES / "accepts/two_widths.onnxtxt")
    assert "needs K == 64, but `wide` needs K == 128" in only_fault(report).message
    assert [d.node.location.line for d in report.diagnostics] == [4, 3]
    assert "v=f32[65,10]" not in format_text(report)


def test_a_dead_branch_needs_nothing():
    text = """g (float[K] x, float[3] a, float[4] b) => (y) <bool no = {0}> {
      y = If(no) <then_branch = t () => (p) { p = MatMul(x, a) },
                  else_branch = e () => (q) { q = MatMul(x, b) }> }"""
    assert not [d for d in faults(check(text)) if d.severity == "error"]


def test_sizes_are_followed_through_floats_and_slices():
    text = """g (float[1,H] x, float[1,512] table) => (a, b) <float[1] half = {0.5}, int64[1] zero = {0},
      int64[1] one = {1}> {
      h = Shape<start=1>(x)  f = Cast<to=1>(h)  m = Mul(f, half)  up = Ceil(m)  n = Cast<to=7>(up)
      a = ConstantOfShape(n)
      rows = Slice(table, zero, h, one)  b = Add(x, rows) }"""
    types = inferred(model(text))
    assert (types["a"], types["rows"]) == ("f32[(H+1)//2]", "f32[1,min(H,512)]")
