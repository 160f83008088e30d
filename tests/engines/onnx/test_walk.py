import numpy as np
import onnx
import pytest
from expectations import CASES, assert_clean, faults, only_fault
from onnx_text import check, inferred, model

import anftrace
from anftrace import InputError, Value
from anftrace.engines import onnx as engine

PRODUCT = "main (float[batch,K] x, float[4,2] w) => (float[batch,2] y) { [fc] y = MatMul(x, w) }"


def test_the_report_reads_as_it_should(snapshot, monkeypatch):
    monkeypatch.chdir(CASES / "onnx")
    text = anftrace.format_text(engine.check("function_second_call.onnxtxt"))
    assert "  --> function_second_call.onnxtxt:11:15 in Residual" in text
    assert "  Residual(a: f32[2,8], skip: f32[2,4])" in text
    assert text == snapshot


def test_a_named_size_clashes_only_once_it_has_a_number():
    assert check(PRODUCT).verdict == "ok"
    assert check(PRODUCT, dims={"K": 4}).verdict == "ok"
    assert only_fault(check(PRODUCT, dims={"K": 5})).message == "inner dimensions differ: 5 vs 4"


@pytest.mark.parametrize(
    "inputs",
    [["x=[3,5]"], ["f32[3,5]"], [(3, 5)], {"x": [3, 5]}, {"x": Value("f32", (3, 5))}, [np.ones((3, 5), "f")]],
)
def test_inputs_come_in_any_form(inputs):
    assert str(only_fault(check(PRODUCT, inputs)).operands[0].value) == "f32[3,5]"


def test_wrong_names_list_the_right_ones():
    with pytest.raises(InputError, match="its inputs are `x`, `w`"):
        check(PRODUCT, ["image=[1]"])
    with pytest.raises(InputError, match="named sizes are `batch`, `K`"):
        check(PRODUCT, dims={"N": 1})


def test_replacing_a_fixed_shape_is_noted_and_outdates_the_declared_output():
    report = check(PRODUCT, ["w=[4,7]"], dims={"K": 4})
    [note] = report.diagnostics
    assert (report.verdict, note.severity) == ("ok", "note")
    assert "until it is exported again" in note.message


def test_a_computed_target_resolves_with_symbols():
    types = inferred(
        model("""main (float[B,S,24] x) => (y) <int64[2] front = {0, 1}, int64[2] back = {4, -1}> {
          s = Shape(x)  kept = Gather(s, front)
          target = Concat<axis = 0>(kept, back)  y = Reshape(x, target) }""")
    )
    assert types["y"] == "f32[B,S,4,6]"


def test_independent_faults_are_all_reported_and_consequences_are_not():
    report = check("""main (float[2] a, float[3] b, float[2,2] m) => (float[?] y, float[?] z) {
      [first] s = Add(a, b)  [follows] y = MatMul(s, m)  [second] z = MatMul(m, b) }""")
    assert [d.node.name for d in faults(report)] == ["first", "second"]


def branches(then, otherwise):
    return f"""main (bool c, float[2] x) => (y) {{ [pick] y = If(c) <
      then_branch = yes () => (a) {{ [left] a = {then} }},
      else_branch = no () => (b) {{ [right] b = {otherwise} }}> }}"""


def test_branches_of_different_dtypes_are_the_operands():
    fault = only_fault(check(branches("Relu(x)", "Cast<to = 7>(x)")))
    assert fault.node.name == "pick"
    assert [(o.producer.name, str(o.value)) for o in fault.operands] == [
        ("left", "f32[2]"),
        ("right", "i64[2]"),
    ]


def test_branches_of_different_shapes_are_widened():
    assert inferred(model(branches("Relu(x)", "Concat<axis = 0>(x, x)")))["y"] == "f32[?]"


def doubling_loop(trips, extra=""):
    return f"""main (float[1,2] x, float[2,2] w, int64 n) => (y, all) <int64 three = {{3}}> {{
      y, all = Loop({trips}, "", x) <body = body (int64 i, bool c, state) => (bool c2, next, each) {{
        c2 = Identity(c)  each = Relu(w)  {extra}  next = Concat<axis = 1>(state, state) }}> }}"""


def test_a_loop_is_exact_when_its_trips_are_known_and_widened_when_not():
    exact, widened = inferred(model(doubling_loop("three"))), inferred(model(doubling_loop("n")))
    assert (exact["y"], exact["all"]) == ("f32[1,16]", "f32[3,2,2]")
    assert (widened["y"], widened["all"]) == ("f32[1,?]", "f32[?,2,2]")


def test_a_fault_on_a_later_pass_is_an_error_only_if_that_pass_is_sure():
    fault = only_fault(check(doubling_loop("three", "[fc] p = MatMul(state, w)")))
    assert (fault.node.name, fault.stack[-1].attributes) == ("fc", {"pass": 2})
    assert_clean(check(doubling_loop("n", "[fc] p = MatMul(state, w)")))


def scan(declared):
    return f"""main (float[3] start, float[5,3] rows) => (last, all) {{ [each] last, all = Scan(start, rows) <
      num_scan_inputs = 1, body = body (float[3] sum, {declared} row) => (next, out) {{
        next = Add(sum, row)  out = Identity(next) }}> }}"""


def test_scan_slices_and_stacks():
    assert inferred(model(scan("float[3]")))["all"] == "f32[5,3]"
    fault = only_fault(check(scan("float[1,3]")))
    assert (fault.severity, fault.node.name) == ("error", "each")


def test_a_function_gets_its_attributes_and_may_lack_an_optional_input():
    proto = model(
        """main (float[2,3] x) => (y) { y = local.Twice<along = 1>(x) }
        <domain: "local", opset_import: ["" : 18]>
        Twice <along> (a, low) => (b) { c = Clip(a, low)  b = Concat<axis: int = @along>(c, c) }""",
        domains=', "local" : 1',
    )
    assert_clean(engine.check(proto))
    assert inferred(proto)["y"] == "f32[2,6]"


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("a = Relu(y)  y = Relu(a)", "graph.cycle"),
        ("y = Relu(x)  y = Relu(x)", "graph.redefined"),
        ("a = Relu(x)", "graph.undefined"),
        ("y = Relu(x, x)", "node.arity"),
        ("y = Concat(x, x)", "node.attribute"),
        ("y = Relu<alpha = 1.0>(x)", "node.attribute"),
        ("y = Gelu(x)", "node.opset"),
        ("y = Not(x)", "dtype.unsupported"),
        ("y = Cast<to = 7>(x)", "declared.dtype"),
    ],
)
def test_a_malformed_graph_is_one_error(body, code):
    fault = only_fault(check(f"main (float[2] x) => (float[2] y) {{ {body} }}"))
    assert (fault.severity, fault.code) == ("error", code)


def test_a_function_that_calls_itself_is_diagnosed():
    text = """main (float[2] x) => (y) { y = local.Again(x) }
        <domain: "local", opset_import: ["local" : 1]> Again (a) => (b) { b = local.Again(a) }"""
    assert only_fault(check(text, domains=', "local" : 1')).code == "graph.recursion"


def test_an_unknown_operator_is_undecided_and_checking_goes_on():
    text = "main (float[2] a, float[3] b) => (y, z) { y = acme.Magic(a)  z = Add(a, %s) }"
    undecided = check(text % "a", domains=', "acme" : 1')
    assert undecided.verdict == "undecided"
    assert "acme.Magic" in undecided.diagnostics[0].message
    assert check(text % "b", domains=', "acme" : 1').verdict == "error"


@pytest.mark.parametrize(
    ("location", "complaint"), [("../t.bin", "outside"), ("link.bin", "outside"), ("cut.bin", "cut short")]
)
def test_bad_external_data_is_diagnosed_and_not_read(tmp_path, location, complaint):
    (tmp_path / "t.bin").write_bytes(np.array([7, 7]).tobytes())  # would be a Reshape fault if it were read
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "link.bin").symlink_to(tmp_path / "t.bin")
    (folder / "cut.bin").write_bytes(b"abc")
    text = f'main (float[6] x) => (y) <int64[2] t = ["location": "{location}"]> {{ y = Reshape(x, t) }}'
    onnx.save(model(text), folder / "m.onnx")
    assert complaint in only_fault(engine.check(folder / "m.onnx")).message


def test_checking_leaves_the_model_and_the_stack_as_they_were():
    proto = model(PRODUCT)
    before = proto.SerializeToString()
    engine.check(proto, ["x=[3,5]"])
    assert (proto.SerializeToString(), anftrace.stack()) == (before, [])
