import dataclasses

import pytest
import toy
from toy import Function, Op

from anftrace import Adapter, Collector, Location, Ref, Tracer, Value, annotate, capture

tracer = Tracer()


def only(error=None):
    (diagnostic,) = capture(error).diagnostics
    return diagnostic


def failure(node, message="inner"):
    return toy.fail([Function("f"), Op(node, "add")], message)


def test_the_records_of_a_failure(tmp_path):
    found = only(toy.mlp_failure(tmp_path))
    assert (found.severity, found.code, found.node.location.line) == ("error", "shape.matmul", 4)
    assert [(c.name, c.location.line) for c in found.stack] == [("model", 11), ("block", 8), ("dense", 4)]
    assert [(o.name, o.producer.name) for o in found.operands] == [("x", "h"), ("w", "T")]
    assert found.notes == ()


def test_annotations_add_up_and_leave_the_error_alone():
    error = failure("n")
    assert only(error).code == "TypeError"
    assert annotate(error, code="shape.add", help="old") is error
    annotate(error, help="new")
    assert (only(error).code, only(error).help, error.args) == ("shape.add", "new", ("inner",))


@pytest.mark.parametrize("link", ["__cause__", "__context__"])
def test_a_wrapped_error_is_followed_to_its_trail(link):
    outer, middle = RuntimeError("outer"), OSError("middle")
    setattr(outer, link, middle)
    setattr(middle, link, failure("n"))
    found = only(outer)
    assert (found.message, found.node.name) == ("inner", "n")
    assert found.notes == ("raised again as RuntimeError: outer",)


def test_the_cause_wins_over_the_context():
    error = RuntimeError()
    error.__cause__, error.__context__ = failure("cause"), failure("context")
    assert only(error).node.name == "cause"


def test_a_wrapper_raised_further_out_keeps_the_inner_frames():
    with pytest.raises(RuntimeError) as caught, tracer.enter_evaluator("main"):
        raise RuntimeError from failure("n")
    found = only(caught.value)
    assert ([call.name for call in found.stack], found.node.name) == (["main", "f"], "n")


def test_a_failure_in_a_fallback_is_not_mistaken_for_the_first():
    with pytest.raises(ValueError) as caught:
        try:
            raise failure("first")
        except TypeError:
            with tracer.enter_node("fallback"):
                raise ValueError("second") from None
    assert (only(caught.value).message, only(caught.value).node.name) == ("second", "fallback")


def test_a_cycle_of_causes_ends():
    one, other = failure("a"), failure("b")
    one.__cause__, other.__cause__ = other, one
    assert only(one).node.name == "b"


@pytest.mark.parametrize("link", ["__cause__", "__context__"])
def test_nested_and_wrapped_groups_give_a_diagnostic_per_member(link):
    error = RuntimeError()
    setattr(
        error, link, ExceptionGroup("", [failure("a"), ExceptionGroup("", [failure("b"), KeyError("c")])])
    )
    assert [d.node and d.node.name for d in capture(error).diagnostics] == ["a", "b", None]


METHODS = "label op scope location value key attributes operands callees parameters nodes origin"


@pytest.mark.parametrize("method", METHODS.split())
def test_an_adapter_that_raises_costs_one_line(method, tmp_path, monkeypatch):
    monkeypatch.setattr(toy.ToyAdapter, method, lambda *_: 1 / 0)
    found = only(toy.mlp_failure(tmp_path))
    assert (found.message, len(found.stack)) == ("inner dimensions differ: 128 vs 10", 3)
    assert found.notes == (f"the adapter's `{method}` failed (ZeroDivisionError: division by zero)",)


@pytest.mark.parametrize("method", ["location", "attributes", "operands", "parameters", "origin"])
def test_an_adapter_that_answers_nonsense_costs_one_line(method, tmp_path, monkeypatch):
    monkeypatch.setattr(toy.ToyAdapter, method, lambda *_: 7)
    (note,) = only(toy.mlp_failure(tmp_path)).notes
    assert note.startswith(f"the adapter's `{method}` failed")


def test_a_repr_or_str_that_raises_gets_a_placeholder():
    class Shy(Exception):
        def __repr__(self):
            raise OSError("no")

        __str__ = __repr__

    with pytest.raises(Shy) as caught, tracer.enter_node(Shy()):
        raise Shy
    found = only(caught.value)
    assert (found.message, found.node.name) == ("<unprintable Shy>", "<Shy>")
    assert found.notes == ("the adapter's `label` failed (OSError: no)",)


def test_with_no_adapter_a_node_is_named_without_walking_its_graph():
    seen = []

    class Leaf:
        def __repr__(self):
            seen.append(self)
            return "leaf"

    @dataclasses.dataclass
    class Apply:
        op: str
        inputs: list

    node = Leaf()
    for _ in range(10):
        node = Apply("add", [node, node])
    tracer.enter_node(node)
    assert only().node.name == "Apply(op='add', inputs=[Apply(...), Apply(...)])"
    assert not seen


@pytest.mark.parametrize(
    ("obj", "name"),
    [
        (len, "len"),
        (object(), "<object object>"),
        (Op("conv1", "conv"), "conv1"),
        (list(range(1000)), "[0, 1, 2, 3, 4, 5, ...]"),
    ],
)
def test_default_names(obj, name):
    tracer.enter_node(obj)
    assert only().node.name == name


def test_the_adapter_gets_the_context_and_picks_the_output():
    class Typed(Adapter):
        def operands(self, obj, ctx):
            return [Ref("split", ctx, output=1, name="tail")] if obj == "n" else []

        def value(self, obj, ctx):
            return ctx.get(obj)

    Tracer(Typed()).enter_node("n", {"split": [Value("f32", [1]), Value("f32", [2])]})
    (operand,) = only().operands
    assert (operand.name, str(operand.value), operand.producer.name) == ("tail", "f32[2]", "split")


@pytest.mark.parametrize(
    ("inner", "outer", "expected"),
    [
        ("site-packages/nn.py", "net.py", "net.py"),
        ("net.py", "main.py", "net.py"),
        ("site-packages/nn.py", "site-packages/run.py", "site-packages/nn.py"),
        (None, "net.py", "net.py"),
    ],
)
def test_a_node_stands_at_its_innermost_line_of_user_code(inner, outer, expected):
    node = Op("n", "add", location=Location(inner, 1, caller=Location(outer, 2)))
    assert only(toy.fail([node])).node.location.file == expected


def test_a_collector_captures_the_stack_at_each_add():
    collector = Collector()
    with tracer.enter_evaluator("main"):
        with tracer.enter_node("a"):
            collector.add("odd", severity="warning", code="spec.odd", help="mend it", notes=["by the way"])
        collector.add(annotate(failure("b"), code="old", help="kept"), code="new")
    warning, error = collector.report().diagnostics
    assert (warning.node.name, warning.help, warning.notes) == ("a", "mend it", ("by the way",))
    assert (error.node.name, error.code, error.help) == ("b", "new", "kept")
    assert [call.name for call in error.stack] == ["main", "f"]


def test_verdicts():
    collector = Collector()
    verdicts = [collector.report().verdict]
    for severity, code in [("warning", "spec"), ("note", "undecided.op"), ("error", "shape")]:
        collector.add("message", severity=severity, code=code)
        verdicts.append(collector.report().verdict)
    assert verdicts == ["ok", "ok", "undecided", "error"]


def test_an_unknown_severity_is_refused():
    with pytest.raises(ValueError, match="'fatal'"):
        Collector().add("message", severity="fatal")


def test_a_collector_draws_only_the_first_members_of_a_large_group():
    collector = Collector()
    collector.add(ExceptionGroup("", [failure("n") for _ in range(10)]), notes="one note")
    found = collector.report().diagnostics
    assert [diagnostic.graph is not None for diagnostic in found] == [True] * 8 + [False] * 2
    assert found[0].notes == ("one note",)
