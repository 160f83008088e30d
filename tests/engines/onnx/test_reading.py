"""Faults after common bug reports, and what their authors should be told."""

import pytest
from expectations import only_fault
from onnx_text import check

import anftrace

POSITIONS = """main (float[B,S] x) => (y) <float[4] table = {1,2,3,4}, int64 zero = {0}, int64 one = {1},
  int64[1] front = {0}> {
  s = Shape(x)  n = Gather(s, one)  r = Range(zero, n, one)  ids = Unsqueeze(r, front)  %s }"""
MASK_LOOKUP = """main (float[S] x, bool[1,T] mask) => (y)
  <int64 zero = {0}, int64 one = {1}, int64[1] last = {-1}> {
  n = Size(x)  r = Range(zero, n, one)  columns = Unsqueeze(r, last)  s = Shape(columns)
  rows = Expand(zero, s)  pairs = Concat<axis = -1>(rows, columns)  y = GatherND(mask, pairs) }"""
BAKED = "main (float[B,S,32] x) => (y) <int64[3] t = {-1,7,32}> { y = Reshape(x, t) }"
JOINED = "main (float[A,B] a, float[C,D] b) => (y) <int64 two = {2}> { s = SequenceConstruct(a, b)  %s }"
PATCHES = """main (float[B,3,H,W] x, float[8,3,8,8] w, float[1,8,17] table, float[2,8,1] token) => (y)
  <int64[1] rest = {-1}> { p = Conv<strides = [8,8]>(x, w)  s = Shape<end = 2>(p)
  t = Concat<axis = 0>(s, rest)  flat = Reshape(p, t)  all = Concat<axis = 2>(token, flat)
  y = Add(all, table) }"""


def said(report):
    return anftrace.format_text(report, width=300)


@pytest.mark.parametrize(
    ("text", "wrong", "right", "message"),
    [
        (POSITIONS % "y = Gather(table, ids)", ["[1,600]"], ["[1,4]"], "run up to 599"),
        (POSITIONS % "i = Add(ids, one)  y = Gather(table, i)", ["[1,4]"], ["[1,3]"], "run up to 4"),
        (MASK_LOOKUP, ["[300]", "[1,200]"], ["[300]", "[1,300]"], "run up to 299"),
        (JOINED % "y = ConcatFromSequence<axis = 1>(s)", ["[2,4]", "[3,3]"], ["[2,4]", "[2,3]"], "2 vs 3"),
        (
            JOINED % "y = ConcatFromSequence<axis = 0, new_axis = 1>(s)",
            ["[2,4]", "[2,3]"],
            ["[2,4]", "[2,4]"],
            "can't stack",
        ),
        (
            "main (float[N] x) => (y) <int64 i = {2}> { s = SplitToSequence(x)  y = SequenceAt(s, i) }",
            ["[2]"],
            ["[3]"],
            "position 2 is out of range for a sequence of 2",
        ),
    ],
)
def test_it_is_found_and_its_twin_is_clean(text, wrong, right, message):
    assert message in only_fault(check(text, wrong)).message
    assert not check(text, right).diagnostics


def test_no_index_is_out_of_range_in_an_empty_batch():
    text = POSITIONS % "all = Expand(ids, s)  y = Gather(table, all)"
    assert not check(text, ["[0,600]"]).diagnostics


def test_a_size_is_followed_through_a_sequence():
    text = JOINED % "c = ConcatFromSequence<axis = 1>(s)  y = MatMul(c, a)"
    assert "4 from axis 1 of input `a` and 3 from axis 1 of input `b`" in said(
        check(text, ["[2,4]", "[2,3]"])
    )


def test_a_baked_length_is_named_beside_a_minus_one():
    assert "7 is fixed in constant `t`, but axis 1 of input `x` is dynamic" in said(
        check(BAKED, ["[2,9,32]"])
    )


def test_a_baked_length_is_named_in_a_computed_target():
    text = """main (float[B,S] x) => (y) <int64[1] seven = {7}> {
      b = Shape<end = 1>(x)  t = Concat<axis = 0>(b, seven)  y = Reshape(x, t) }"""
    assert "7 is fixed in constant `seven`, but axis 1" in said(check(text, ["[2,9]"]))


def test_patches_come_from_the_image_and_not_the_batch():
    assert "36 after `flat` (48 in axis 2 of input `x`)" in said(check(PATCHES, {"x": "[2,3,48,48]"}))


@pytest.mark.parametrize(
    ("text", "inputs", "advice"),
    [
        (BAKED, ["[2,9,32]"], "x=f32[2,7,32]"),
        (PATCHES, {"x": "[2,3,48,48]"}, "x=f32[2,3,32,32]"),
        (POSITIONS % "y = Gather(table, ids)", ["[1,600]"], "x=f32[1,4]"),
        (POSITIONS % "e = Shape(r)  p = Slice(table, front, e)  y = Add(x, p)", ["[1,9]"], "x=f32[1,4]"),
        ("main (float[N] x) => (y) <int64[3] s = {4,4,4}> { a, b, y = Split(x, s) }", ["[18]"], "x=f32[12]"),
        ("main (float[] x, float[4,3,3,3] w) => (y) { y = Conv(x, w) }", ["[9,9,3]"], "x=f32[1,3,9,9]"),
        ("main (float[N] x, float[M] mask) => (y) { y = Add(x, mask) }", ["[7]", "[5]"], "mask=f32[7]"),
        (
            "main (float[B,4,S,S] x, float[] mask) => (y) { y = Add(x, mask) }",
            ["[2,4,7,7]", "[2,7]"],
            "mask=f32[2,1,1,7]",
        ),
        (
            "main (float[S] x, float[S] mask, float[4] table) => (y) { y = Add(x, table) }",
            ["[9]", "[9]"],
            "x=f32[4] and mask=f32[4]",
        ),
    ],
)
def test_help_is_what_the_author_would_do(text, inputs, advice):
    assert only_fault(check(text, inputs)).help.split(";")[0] == f"passes with {advice}"


def test_the_same_clash_in_keys_and_values_is_told_once():
    text = "main (float[S,2] x) => (k, v) <int64[2] t = {5,2}> { k = Reshape(x, t)  v = Reshape(x, t) }"
    assert only_fault(check(text, ["[9,2]"])).notes == ("the same input also fails at `v`",)


def test_a_mask_that_clashes_again_beside_other_axes_is_told_once():
    text = """main (float[B,S] x, float[M] mask) => (y, z, apart) <float[1,2] w = {1, 1}> {
        y = Add(x, mask)
        other = Concat<axis=0>(x, x)
        z = Add(other, mask)
        apart = MatMul(w, w)
    }"""
    first, second = check(text, ["[2,8]", "[7]"]).diagnostics
    assert (first.notes, second.code) == (("the same input also fails at `z`",), "shape.matmul")


TOKENS = """main (int64[B,S] ids, int64[B,S] mask) => (length, column) <int64 one = {1}> {
    sizes = Shape(ids)
    length = Gather(sizes, one)
    column = Flatten<axis=2>(mask)
}"""


@pytest.mark.parametrize(
    ("inputs", "advice"),
    [(["[8]", "[8]"], "ids=i64[1,8] and mask=i64[1,8]"), (["[8]", "[4,8]"], "ids=i64[4,8]")],
)
def test_a_missing_batch_axis_is_one_fault(inputs, advice):
    report = check(TOKENS, inputs)
    (error,) = (fault for fault in report.diagnostics if fault.severity == "error")
    assert error.help == f"passes with {advice}"
    assert "1 is the rank of input `ids`" in anftrace.format_text(report)


@pytest.mark.parametrize(("declared", "shape"), [("B,1", "8,1"), ("4,S", "4,8"), ("B,S", "1,8")])
def test_a_missing_axis_goes_where_the_declaration_has_room(declared, shape):
    text = f"main (float[{declared}] a, float[{declared}] b) => (y) {{ y = Concat<axis=1>(a, b) }}"
    assert check(text, ["[8]", "[8]"]).diagnostics[0].help == f"passes with a=f32[{shape}] and b=f32[{shape}]"


def test_a_fault_of_another_input_is_not_called_the_same():
    assert check(TOKENS, ["[8]", "[8]"]).diagnostics[0].notes == ("the same help also mends `column`",)


def test_a_declared_shape_that_an_error_upsets_is_no_warning():
    text = """main (float[S] x, float[S] mask) => (float[S] z) <float[S] same> {
        same = Relu(x)
        y = Add(x, mask)
        length = Shape(mask)
        z = Reshape(y, length)
    }"""
    assert [fault.code for fault in check(text, ["[8]", "[7]"]).diagnostics] == ["shape.broadcast"]


def test_a_wrong_layout_is_one_fault():
    text = """main (float[1,C,H,W] x, float[4,3,1,1] w, float[8] row) => (y, z) {
      y = Conv(x, w)  z = Add(x, row) }"""
    assert only_fault(check(text, ["[1,8,8,3]"])).help == "passes with x=f32[1,3,8,8]"


def test_a_piece_has_the_size_that_the_split_gave_it():
    text = """main (float[N] x, float[3] b) => (y) <int64 each = {4}, int64 i = {0}> {
      s = SplitToSequence(x, each)  piece = SequenceAt(s, i)  y = Add(piece, b) }"""
    assert "note: 4 is constant `each`" in said(check(text, ["[8]"]))


def test_an_image_that_is_far_too_small_gets_help():
    text = """main (float[1,1,H,W] x, float[1,1,3,3] w) => (y) {
      a = MaxPool<kernel_shape = [32,32], strides = [32,32]>(x)  y = Conv(a, w) }"""
    advice = only_fault(check(text, {"x": "[1,1,32,32]"})).help
    assert advice == "passes with x=f32[1,1,96,96]; `H` and `W` must be at least 96"


def test_help_scales_the_width_along_with_the_height():
    text = """g (float[1,1,H,W] x) => (y) <int64[4] s = {1,1,16,12}> { grid = ConstantOfShape(s)
      p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)  y = Add(p, grid) }"""
    assert only_fault(check(text, ["[1,1,640,480]"])).help.startswith("passes with x=f32[1,1,32,24];")


def test_an_input_of_unknown_rank_is_neither_blamed_nor_resized():
    text = "g (float[2,4,3,8] x, float[] cos, float[2,3,5] sin) => (y) { y = RotaryEmbedding(x, cos, sin) }"
    fault = only_fault(check(text, opset=23))
    assert sorted(origin.operand for origin in fault.origins) == [0, 2]
    assert fault.help.startswith("passes with sin=f32[2,3,4]")
