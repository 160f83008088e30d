import re

import pytest
import toy
from toy import Function, Op

from anftrace import Collector, Location, Origin, Ref, Report, Tracer, capture, format_text

SAMPLE = """\
error[shape.matmul]: inner dimensions differ: 128 vs 10
  --> mlp.py:4:12 in dense
 4 |     return x @ w
   |            - ^ - f32[10,128], axis 0 is 10
   |            f32[32,128], axis 1 is 128

inference stack (innermost last)
  model(x: f32[32,784], w1: f32[784,128], w2: f32[128,10])
    mlp.py:11  return block(x, w1, w2)
  block(same arguments)
    mlp.py:8   return dense(h, w2.T)
  dense(x: f32[32,128], w: f32[10,128])

note: 128 is axis 1 of input `w1`
note: 10 is axis 1 of input `w2`, moved to axis 0 here
  --> mlp.py:8:21 in block
 8 |     return dense(h, w2.T)
   |                     ---- f32[128,10] -> f32[10,128]
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(frames, *args, **annotations):
    return format_text(capture(toy.fail(frames, *args, **annotations))).splitlines()


def at(text, part, line=1):
    col = text.index(part) + 1
    return Location("m.py", line, col, line, col + len(part), text=text)


def operation(text, span, *operands):
    uses = [Ref(Op(name, "input", f"f32[{i + 2}]"), use=at(text, name)) for i, name in enumerate(operands)]
    return Op("n", "op", None, uses, at(text, span))


def call(name, file="m.py", line=1, caller=None):
    location = Location(file, line, text=f"in_{name}()", caller=caller)
    return [Function(name), Op("call", "call", location=location)]


def test_the_sample(tmp_path):
    assert format_text(capture(toy.mlp_failure(tmp_path))) == SAMPLE


def test_colour_adds_no_meaning(tmp_path):
    coloured = format_text(capture(toy.mlp_failure(tmp_path)), color=True)
    assert coloured != SAMPLE
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == SAMPLE


def test_a_mixed_report(snapshot):
    collector = Collector()
    x = Op("x", "input", "f32[1,7]")
    pool = Op("pool", "MaxPool", "f32[1,3]", [x], at("p = pool(x)", "pool(x)", 9))
    pool.origins = {1: Origin([(0, 1)], "{0} // 2")}
    exported = Location("net.py", 120, text="return x + p", function="forward", caller=Location("run.py", 3))
    with toy.tracer.enter_evaluator(Function("main", [x])):
        with toy.tracer.enter_node(Op("fft", "Custom", None, [pool])):
            collector.add("no rule for Custom", severity="note", code="undecided.op")
            collector.add("nodes are not sorted", severity="warning", code="spec.order")
        with toy.tracer.enter_node(Op("add", "Add", None, [x, pool], exported, scope="decoder.0")):
            collector.add("7 vs 3", code="shape.broadcast", blame=[(0, 1), (1, 1)], help="pad the input")
    text = format_text(collector.report())
    assert re.findall(r"^(\w+)\[", text, re.MULTILINE) == ["error", "warning", "note"]
    assert "--> net.py:120 in forward (module decoder.0)\n" in text
    assert "\nhelp: pad the input\n" in text
    assert text.endswith("\n1 error, 1 warning, 1 place could not be checked\n")
    assert text == snapshot


def test_summaries():
    collector = Collector()
    assert format_text(collector.report()) == "ok: no error found\n"
    collector.add("no rule", severity="note", code="undecided")
    assert format_text(collector.report()).endswith(
        "\nundecided: no error found, 1 place could not be checked\n"
    )
    for _ in range(30):
        collector.add("bad")
    assert "... and 11 more" in format_text(collector.report())


def test_a_tracer_with_no_adapter():
    def model():
        pass

    tracer = Tracer()
    with (
        pytest.raises(TypeError) as caught,
        tracer.enter_evaluator(model),
        tracer.enter_node("call"),
        tracer.enter_evaluator("dense"),
        tracer.enter_node(("matmul", "x", "w")),
    ):
        raise TypeError("128 vs 10")
    assert format_text(capture(caught.value)).splitlines() == [
        "error[TypeError]: 128 vs 10",
        "  --> `('matmul', 'x', 'w')` in dense",
        "",
        "inference stack (innermost last)",
        "  model",
        "  dense",
    ]


def test_an_empty_stack_says_so():
    assert format_text(capture()) == "note[stack]: the inference stack is empty\n"


def test_with_no_source_the_node_is_shown_as_ir():
    relu = Op("h", "Relu", "f32[3]")
    assert lines([Op("y", "Add", None, [Op("x", "input", "f32[2]"), relu])])[1:] == [
        "  --> `y`",
        "   | y = Add(x, h)",
        "       x: f32[2]",
        "       h: f32[3]",
    ]


def test_a_step_whose_file_is_missing_still_tells_its_types():
    x = Op("x", "input", "f32[2,3]")
    turned = Op("T", "transpose", "f32[3,2]", [x], Location("gone.py", 8, 1), {0: Origin([(0, 1)])})
    assert lines([Op("n", "add", None, [turned])], blame=[(0, 0)])[-2:] == [
        "  --> gone.py:8:1",
        "   = f32[2,3] -> f32[3,2]",
    ]


def test_a_changed_file_is_flagged_wherever_it_is_quoted(tmp_path):
    (tmp_path / "m.py").write_text("one\ntwo\n")
    outer, inner = (Op("n", "call", location=Location("m.py", line, as_of=0)) for line in (1, 2))
    found = lines([Function("f"), outer, Function("g"), inner])
    assert "   = the file has changed since, so this may be another line" in found
    assert "    m.py:1  one  (file changed)" in found


def test_a_fault_on_entering_a_function_is_placed_in_its_caller():
    assert lines([*call("outer"), Function("inner")])[1] == "  --> m.py:1 in outer"
    assert lines([Function("outer"), Op("call", "call"), Function("inner")])[1] == "  --> `call` in outer"


def test_marks_stand_under_tabs_and_wide_characters():
    assert lines([operation("\t名 = 重み @ w", "重み @ w", "重み", "w")])[2:] == [
        " 1 |     名 = 重み @ w",
        "   |          ---- ^ - f32[3]",
        "   |          f32[2]",
    ]


def test_labels_of_three_operands_do_not_cross():
    assert lines([operation("f(a, b, c)", "f(a, b, c)", "a", "b", "c")])[3:] == [
        "   | ^ -  -  - f32[4]",
        "   |   |  f32[3]",
        "   |   f32[2]",
    ]


def test_a_span_of_several_lines():
    uses = [Ref(Op("a", "input", "f32[2]"), use=at("    a,", "a", 10))]
    node = Op("n", "f", None, uses, Location("m.py", 9, 5, 11, 2, text="y = f(\n    a,\n)"))
    assert lines([node])[2:] == [" 9 | y = f(", "   |     ^", "10 |     a,", "   |     - f32[2]", "11 | )"]


def test_a_very_long_line_is_cut_around_its_mark():
    source, marks = lines([operation("x" * 500 + " bad " + "y" * 500, "bad")])[2:]
    assert len(source) <= 110
    assert source.index("bad") == marks.index("^^^")


def test_messages_wrap_and_are_bounded():
    text = format_text(capture(TypeError("word " * 5000)), width=60)
    assert max(map(len, text.splitlines())) <= 60
    assert len(text.splitlines()) == 8


def test_no_name_can_act_on_the_terminal():
    odd = "a\x1b[2J\r\u202eb"
    x = Op(odd, "input", "f32[N\x1b]")
    node = Op(odd, odd, None, [x], Location(odd, 1, text=odd, function=odd, via=odd), scope=odd)
    text = "".join(lines([Function(odd, [x]), node, node], odd, code=odd, help=odd, blame=[(0, 0)]))
    assert text.isprintable()
    assert r"a\x1b[2J\r\u202eb" in text


def test_recursion_and_library_frames_are_folded():
    library = [frame for name in "abc" for frame in call(name, "/v/site-packages/nn.py")]
    assert lines([*call("main"), *library, *call("f", line=2) * 500])[-7:] == [
        "  main",
        "    m.py:1  in_main()",
        "  ... 3 library frames",
        "  f",
        "    m.py:2  in_f()",
        "  ... the frame above repeats 498 more times",
        "  f",
    ]


def test_a_stack_100_000_deep_fits_60_lines():
    found = lines([*(Function(f"f{depth}") for depth in range(100_000)), Op("n", "add")])
    assert len(found) <= 60
    assert {"  f0", "  ... 99,991 more frames", "  f99999"} <= set(found)


def test_a_deep_stack_of_inlined_calls_fits_60_lines():
    caller = None
    for line in range(1, 30):
        caller = Location("outer.py", line, caller=caller)
    assert len(lines([frame for depth in range(50) for frame in call(f"f{depth}", caller=caller)])) <= 60


@pytest.mark.parametrize("inner", ["node", "evaluator"])
def test_nodes_entered_before_the_first_evaluator_are_on_the_stack(inner):
    tracer = Tracer()
    enter = getattr(tracer, f"enter_{inner}")
    with tracer.enter_node("job"), tracer.enter_node("step"), tracer.enter_evaluator("model"), enter("inner"):
        report = Report.from_json(capture().to_json())
    assert "(innermost last)\n  in `job`\n  in `step`\n  model\n" in format_text(report)
