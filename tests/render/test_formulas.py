"""Formulas, from an engine's tree or template to the sentence and the line that a report shows."""

import json
import random

import pytest
import toy
from toy import Function, Op

from anftrace import Location, Origin, Report, capture, format_text
from anftrace.info.formula import Formula
from anftrace.info.templates import read_formula
from anftrace.render.story import stories


def chain(size, *changes):
    """The report of an axis that goes through each pair of template and result."""
    node = Op("x", "input", f"f32[{size}]")
    for number, (template, result) in enumerate(changes):
        node = Op(f"n{number}", "op", f"f32[{result}]", [node], origins={0: Origin([(0, 0)], template)})
        node.location = Location("net.py", number + 1, text=f"line_{number}()")
    return blame(node)


def blame(node):
    report = capture(toy.fail([Function("f"), Op("use", "add", None, [node])], blame=[(0, 0)]))
    assert Report.from_json(report.to_json()) == report
    return report


def story(report):
    [only] = stories(report.diagnostics[0])
    return only


def random_formula(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return Formula(value=rng.randint(-3, 70))
    parts = [random_formula(rng, depth - 1) for _ in range(rng.randint(2, 3))]
    return Formula.of(rng.choice(["+", "-", "x", "//", "%"]), parts)


def test_a_formula_is_spelled_read_and_computed_as_python_does():
    rng = random.Random(0)
    for _ in range(500):
        formula = random_formula(rng, 3)
        try:
            number = eval(str(formula).replace("x", "*"))
        except ZeroDivisionError:
            number = None
        assert formula.number() == number
        assert read_formula(str(formula)) == formula


@pytest.mark.parametrize(
    ("size", "first", "second", "culprit"),
    [
        (131, ("{0} // 2", 65), ("({0} - 1) // 2", 32), "n0"),
        (128, ("{0} // 2", 64), ("({0} - 1) // 2", 31), "n1"),
        (129, ("{0} // 2", 64), ("({0} + 1) // 2", 32), "n0"),
        (66, ("({0} + 1) // 2", 33), ("({0} + 1) // 2", 17), "n1"),
        (131, ("{0} // 2", 65), ("{0} * 2 // 2 + 1", 66), "n0"),
        (64, ("{0} + 1", 65), ("2 + {0}//2", 34), "n1"),
    ],
)
def test_the_line_shown_is_the_last_that_rounds(size, first, second, culprit):
    report = chain(size, first, second, ("{0} x 2", second[1] * 2))
    assert story(report).step.name == culprit


@pytest.mark.parametrize(
    ("template", "text", "shown"),
    [
        ("{0}*2", "8*2", "8 * 2"),
        ("{0} x 2.0", "8 x 2.0", "8 x 2.0"),
        ("twice {0}, or so", "twice 8, or so", "twice 8, or so"),
        ("{0} + {7}", "8 + ?", "8 + ?"),
        ("{0} # of heads", "8 # of heads", "8 # of heads"),
        ("{0} << 1 {}", "8 << 1 {}", "8 << 1 {}"),
    ],
)
def test_a_template_keeps_its_words(template, text, shown):
    report = chain(8, (template, 16))
    assert report.diagnostics[0].origins[0].steps[0].formula == text
    assert story(report).sentence == f"16 is {shown}, computed by `n0` from axis 0 of input `x`"


@pytest.mark.parametrize(
    "template", ["(" * 90 + "{0}" + " + 1) x 1" * 90, " + ".join(["{0}"] * 5000)], ids=len
)
def test_a_huge_formula_is_stored_and_opened(template):
    assert "n0" in story(chain(8, (template, 98))).sentence


def test_a_size_that_is_an_expression_gets_brackets():
    assert str(read_formula("{0} x 2").filled(["N+1"])) == "(N+1) x 2"


@pytest.mark.parametrize(
    ("template", "result", "sentence"),
    [
        ("{0} + {1}", 5, "5 is 2 + 3, each after `pool` (4 and 6 in axes 0 and 1 of input `x`), added up"),
        ("{0} + {1} + 1", 6, "6 is 2 + 3 + 1, 2 + 3 after `pool` (4 and 6 in axes 0 and 1 of input `x`)"),
        ("{0} x {1}", 6, "6 is 2 x 3, 2 x 3 after `pool` (4 x 6 in axes 0 and 1 of input `x`), merged"),
        ("{0} + {1} x 2", 8, "8 is 2 + 3 x 2, 2 and 3 after `pool` (4 and 6 in axes 0 and 1 of input `x`)"),
    ],
)
def test_sizes_are_joined_by_their_own_operator(template, result, sentence):
    halved = {axis: Origin([(0, axis)], "{0} // 2") for axis in (0, 1)}
    pool = Op("pool", "pool", "f32[2,3]", [Op("x", "input", "f32[4,6]")], origins=halved)
    join = Op("join", "join", f"f32[{result}]", [pool], origins={0: Origin([(0, 0), (0, 1)], template)})
    assert story(blame(join)).sentence.startswith(sentence)


def test_a_report_that_holds_only_text_renders_the_same():
    report = chain(131, ("{0} // 2", 65), ("({0} - 1) // 2", 32), ("{0} x 2", 64))
    stored = json.loads(report.to_json())
    trees = [step.pop("formula_tree") for step in stored["diagnostics"][0]["origins"][0]["steps"]]
    assert trees[2] == {"op": "//", "parts": [{"value": 131}, {"value": 2}]}
    text = format_text(Report.from_json(json.dumps(stored)))
    assert text == format_text(report)
    assert "131 // 2 = 65" in text
