import random
import re
from dataclasses import replace

import pytest
import toy
from toy import Function, Op

from anftrace import Diagnostic, Report, capture, snapshot
from anftrace.render.listing import format_listing
from anftrace.report.records import Lineage, Node, Operand, Step


def stack(widths, steps=12, scope="layer.{}"):
    """Residual layers that share a mask, each with a weight behind an `Identity`."""
    inputs = x, mask = [Op("x", "input", "f32[2]"), Op("mask", "input", "f32[2]")]
    nodes = []
    for i, width in enumerate(widths):
        here, value = scope.format(i), f"f32[{width}]"
        nodes.append(Op(f"copy{i}", "Identity", value, [Op(f"w{i}", "weight", value)]))
        nodes.append(Op(f"in{i}", "matmul", value, [x, nodes[-1]], scope=f"{here}.inner"))
        for step in range(steps):
            nodes.append(Op(f"h{i}_{step}", f"op{step}", value, [nodes[-1]], scope=f"{here}.inner"))
        nodes.append(x := Op(f"out{i}", "where", "f32[2]", [x, nodes[-1], mask], scope=here))
    return Function("f", inputs, [*nodes, Op("head", "softmax", "f32[2]", [x])])


def listed(function):
    return format_listing(snapshot(toy.tracer, [], evaluator=function))


def node(function, name):
    return next(node for node in function.nodes if node.name == name)


def rows(text):
    return re.findall(r"// (\S+ to \S+  x \d+)", text)


def test_the_first_of_identical_layers_is_listed_and_the_others_are_calls():
    text = listed(stack([8] * 6))
    assert rows(text) == ["layer.0 to layer.5  x 6"]
    assert "in0: f32[8] = matmul(x, w0)" in text and "h0_11: f32[8]" in text
    assert "// each line stands for 14 nodes, like those of layer.0:" in text
    assert "out5: f32[2] = layer.5(out4, mask)\n     head: f32[2] = softmax(out5)" in text
    assert "w1" not in text and "Identity" not in text and "copies of weights (6) left out" in text


def test_a_small_graph_keeps_its_layers():
    text = listed(stack([8] * 3))
    assert not rows(text) and "in2: f32[8] = matmul(out1, w2)" in text


def test_other_types_and_other_wiring_keep_a_layer_apart():
    function = stack([8, 8, 9, 8, 8, 8, 8, 8])
    node(function, "h5_3").operands = [node(function, "in5")]
    assert rows(listed(function)) == [f"layer.{i} to layer.{i + 1}  x 2" for i in (0, 3, 6)]


def test_layers_fold_inside_a_stage():
    assert rows(listed(stack([8] * 6, scope="stages.0.blocks.{}"))) == [
        "stages.0.blocks.0 to stages.0.blocks.5  x 6"
    ]


def test_a_node_without_a_module_does_not_part_its_layer():
    function = stack([8] * 6)
    for i in range(6):
        node(function, f"h{i}_4").scope = None
    assert rows(listed(function)) == ["layer.0 to layer.5  x 6"]


def test_a_layer_gives_all_that_is_read_of_it():
    function = stack([8] * 6)
    function.nodes[-1].operands.append(node(function, "h2_3"))
    assert "h2_3, out2: (f32[8], f32[2]) = layer.2(out1, mask)" in listed(function)


def test_the_failing_layer_is_listed_with_the_names_that_the_report_uses():
    function = stack([8] * 7)
    text = format_listing(capture(toy.fail([function, node(function, "in6")])))
    assert rows(text) == ["layer.0 to layer.4  x 5"]  # Layer 5 makes an operand of the failing node.
    assert "copy6: f32[8] = Identity(w6)" in text and "#0   in6: f32[8] = matmul(out5, copy6)" in text


def test_what_a_diagnostic_names_is_listed():
    origin = Lineage(0, steps=(Step("w4"),))
    fault = Diagnostic(
        "error", "shape", "m", node=Node("in7"), operands=(Operand("copy7"),), origins=(origin,)
    )
    drawn = snapshot(toy.tracer, [], evaluator=stack([8] * 8))
    text = format_listing(replace(drawn, diagnostics=(fault,)))
    assert rows(text) == ["layer.0 to layer.3  x 4", "layer.5 to layer.6  x 2"]
    assert "w4: f32[8] = weight" in text and "in7: f32[8] = matmul(out6, copy7)" in text


def test_a_layer_that_has_only_a_number_gets_a_name():
    assert "out1: f32[2] = layer_1(out0, mask)" in listed(stack([8] * 6, scope="{}"))


def test_an_older_report_with_repeated_names_is_listed_whole():
    (body,) = snapshot(toy.tracer, [], evaluator=stack([8] * 6)).listing
    statements = tuple(replace(statement, result=statement.node.op) for statement in body.statements)
    text = format_listing(Report(listing=(replace(body, statements=statements),)))
    assert len(text.splitlines()) == len(statements) + 2


@pytest.mark.parametrize("seed", range(20))
def test_each_name_is_defined_once_before_it_is_read_and_keeps_its_type(seed):
    rng = random.Random(seed)
    function = stack(rng.choices([8, 8, 8, 9], k=rng.randint(6, 12)), steps=rng.randint(10, 14))
    for position in rng.sample(range(5, len(function.nodes)), 3):
        function.nodes[position].operands.append(rng.choice(function.nodes[:position]))
    types = {op.name: op.value for user in function.nodes for op in (user, *user.operands)}
    defined = {"x", "mask"}
    lines = re.findall(r"^ +([\w, ]+): (.*?) = [\w.]+(?:\((.*?)\))?", listed(function), re.MULTILINE)
    for results, values, operands in lines:
        names = results.split(", ")
        assert defined.issuperset(filter(None, operands.split(", "))) and defined.isdisjoint(names)
        assert values.strip("()").split(", ") == [types[name] for name in names]
        defined.update(names)
    assert "head" in defined
