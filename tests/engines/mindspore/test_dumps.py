import re

import pytest
from expectations import CASES, assert_holds, only_fault, rows

import anftrace
from anftrace.engines.mindspore import read

GIVEN = CASES / "mindspore"
DUMPS = {path.stem: path for path in sorted(GIVEN.rglob("*.ir"))}


def fault(name):
    return only_fault(read(DUMPS[name]))


def text(name):
    return anftrace.format_text(read(DUMPS[name]), width=1000)


@pytest.mark.parametrize("row", rows("mindspore"))
def test_case(row):
    assert_holds(read(GIVEN / row["file"]), row)


@pytest.mark.parametrize("name", DUMPS)
def test_every_dump_is_read_whole_and_renders(name, tmp_path):
    report = read(DUMPS[name])
    assert_holds(report, {"severity": ["error"]})
    anftrace.dump(report, tmp_path / "listing.ir")
    shown = text(name) + (tmp_path / "listing.ir").read_text("utf-8") + anftrace.to_graphviz(report).source
    assert not re.search("resolve|CNode|0x[0-9a-f]{6}|could not|cut short|adapter|[✓✗↵↻ф]", shown)


@pytest.mark.parametrize(
    ("name", "line", "code", "headline"),
    [
        ("after_branch", 17, "shape.broadcast", "shapes [8,2] and [2,8] don't broadcast: 8 vs 2"),
        ("arg_count", 19, "call.arguments", "wrong number of arguments: 2 given, 3 expected"),
        ("attribute", 19, "name.attribute", "`Tensor` has no attribute `flaten`"),
        ("bad_axis", 15, "shape.softmax", "axis 2 is out of range for rank 1"),
        ("conv_channels", 21, "shape.conv", "the input's channels differ from the weight's: 16 vs 32"),
        ("dtype", 15, "dtype.mismatch", "dtypes differ: i32 vs f32"),
        ("endless", 13, "call.recursion", "calls or loop rounds nest deeper than the limit of 1000"),
        ("if_join_type", 14, "dtype.join", "branches give different dtypes: f32 vs i32"),
        ("lenet", 24, "shape.matmul", "inner dimensions differ: 1176 vs 400"),
        ("missing_key", 15, "index.key", "the dictionary has no key `gain`"),
        ("mutual_recursion", 14, "shape.matmul", "inner dimensions differ: 12 vs 3"),
        ("raises", 15, "value.assert", "the model raised: expected 3 axes, got 2"),
        ("reshape", 16, "shape.reshape", "can't reshape [2,5,7,3] to [2,35,4]: 210 elements vs 280"),
        ("tuple_index", 19, "index.range", "index 2 is out of range for size 2"),
        ("undefined", None, "name.undefined", "`scale` is not defined"),
    ],
)
def test_headline(name, line, code, headline):
    found = fault(name)
    assert (found.node.location and found.node.location.line, found.code) == (line, code)
    assert found.message == headline


@pytest.mark.parametrize(
    ("name", "routes"),
    [
        ("matmul_deep", [["transpose", "x"], ["block.head.w"]]),
        ("closure", [["x"], ["transpose", "w"]]),
        ("closure_2_7", [["x"], ["transpose", "w"]]),
        ("shadowed_name", [["w"], ["T", "x"]]),
        ("keywords", [["x"], ["getitem", "y"]]),
        ("in_branch", [["concat", "x"], ["y"]]),
        ("view_minus_one", [["self.conv"] * 4, ["100"]]),
        ("if_in_loop", [["x"], ["y"]]),
        ("grad", [["T", "x"], ["w"]]),
        ("dtype", [["astype"], ["w"]]),
        ("loop_second_pass", [["layer"], ["w"]]),
        # A member's name is the user's choice, and says nothing of what it does.
        ("lenet", [["self.flatten"], ["fc.weight"]]),
    ],
)
def test_origins(name, routes):
    assert [[step.name for step in origin.steps] for origin in fault(name).origins] == routes


@pytest.mark.parametrize(
    ("name", "stack"),
    [
        ("matmul_deep", ["Net.construct", "Block.construct", "Head.construct"]),
        ("recursion_shape", ["run", "chain", "chain"]),
        ("loop_second_pass", ["run", "layer"]),
        ("keywords", ["model", "blend"]),
        ("comprehension", ["model"]),
        ("assertion", ["model"]),
        ("sequential_layer", ["SequentialCell.construct", "Dense.construct"]),
    ],
)
def test_the_stack_has_python_functions(name, stack):
    assert [call.name for call in fault(name).stack] == stack


def test_the_failing_node_has_its_operator_scope_and_operands():
    found = fault("matmul_deep")
    assert (found.node.op, found.node.scope) == ("matmul", "block.head")
    assert [(o.name, str(o.value), o.use.col) for o in found.operands] == [
        ("h", "f32[8,4]", 27),
        ("self.w", "f32[8,5]", 30),
    ]


def test_branches_that_cannot_be_joined_are_the_operands():
    assert [operand.use.line for operand in fault("if_join_type").operands] == [15, 17]


def test_recursion_shows_the_last_round_and_counts_what_is_missing():
    found = fault("recursion_shape")
    assert str(found.operands[0].value) == "f32[2,24]"
    assert found.operands[0].producer.location.line == 15
    assert "leaves out 7 frames" in text("recursion_shape")
    assert "f32[2,6]" not in text("recursion_shape")


def test_a_stale_type_is_marked_and_not_blamed():
    found = fault("loop_primitive")
    assert found.operands[0].value is None
    assert not found.origins
    assert found.node.attributes["may be stale"] == "x was f32[4,8] in the first round"
    assert found.message == "inner dimensions differ: 3 vs 8"


def test_no_talk_of_stale_types_without_a_loop():
    assert "stale" not in text("matmul_deep")


def test_a_rule_that_disagrees_with_the_dump_gives_no_origin(tmp_path):
    changed = DUMPS["matmul_deep"].read_text("utf-8").replace("%6(I64(1), I64(0))", "%6(I64(0), I64(1))")
    (tmp_path / "dump.ir").write_text(changed, "utf-8")
    [step] = only_fault(read(tmp_path / "dump.ir")).origins[0].steps
    assert (step.name, step.effect) == ("transpose", "unknown")
