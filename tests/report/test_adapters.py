"""The forms in which an engine may name its operands and give its facts."""

from fractions import Fraction

import pytest

from anftrace import Adapter, Collector, Origin, Ref, Tracer, capture

TYPES = {"x": "f32[2,3]", "split": ["f32[7]", "f32[4,5]"], "w": "f32[4]"}


class Plain:
    """No subclass, and only some methods. `use` reads a bare node, and an output from another context."""

    def __init__(self, source=0):
        self.source = source

    def operands(self, obj, ctx):
        return {"use": ["x", Ref("split", "outer", output=1)], "split": ["w"]}.get(obj, [])

    def value(self, obj, ctx):
        return TYPES.get(obj)

    def origin(self, ref, facet):
        return Origin([(self.source, 0)]) if ref.node == "split" else Origin()


def diagnose(adapter, enter=Tracer.enter_node, **said):
    collector = Collector()
    with enter(Tracer(adapter), "use", "inner"):
        collector.add("bad", **said)
    return collector.report().diagnostics[0]


@pytest.mark.parametrize(
    "operands",
    [
        (0, 1),
        (-2, -1),
        ("x", "split"),
        (Ref("x"), Ref("split", output=1)),
        (Ref("x", "inner"), Ref("split", "outer", output=1)),
    ],
)
def test_an_operand_is_blamed_by_index_node_or_ref(operands):
    found = diagnose(Plain(), blame=zip(operands, (1, 0)))
    assert ([operand.name for operand in found.operands], found.notes) == (["x", "split[1]"], ())
    assert [(origin.operand, origin.size) for origin in found.origins] == [(0, 3), (1, 4)]


@pytest.mark.parametrize("other", ["w", Ref("x", "elsewhere"), Ref("split", "outer")])
def test_another_node_context_or_output_is_another_operand(other):
    assert diagnose(Plain(), blame=[(other, 0)]).origins[0].operand == 2


@pytest.mark.parametrize("source", [0, "w", Ref("w")])
def test_an_origin_names_its_source_by_index_node_or_ref(source):
    [origin] = diagnose(Plain(source), blame=[(1, 0)]).origins
    assert [step.name for step in origin.steps] == ["w"]


@pytest.mark.parametrize("axis", [2, -3])
def test_an_axis_beyond_the_rank_is_bad_blame(axis):
    found = diagnose(Plain(), blame=[(0, axis)])
    assert (found.origins, len(found.notes)) == ((), 1)


def test_an_evaluator_can_blame_a_result():
    found = diagnose(Plain(), Tracer.enter_evaluator, blame=[("w", 0)])
    assert (found.node.name, [o.name for o in found.operands], found.origins[0].size) == ("use", ["w"], 4)


@pytest.mark.parametrize(("answer", "shown"), [((32, 128), "(32, 128)"), ("f32[2", "f32[2"), (int, "int")])
def test_what_is_no_value_is_shown_whole(answer, shown):
    adapter = Adapter()
    adapter.value = lambda *_: answer
    value = diagnose(adapter).node.value
    assert (value.kind, str(value)) == ("opaque", shown)


def test_facts_keep_their_numbers_and_lose_their_addresses():
    adapter = Adapter()
    adapter.op = lambda *_: object()
    adapter.attributes = lambda *_: {"share": Fraction(1, 4), "device": object(), "fused": True}
    node = diagnose(adapter).node
    assert node.op == "<object object>"
    assert node.attributes == {"share": 0.25, "device": "<object object>", "fused": True}


def test_one_mistake_costs_one_line_and_not_the_name():
    adapter = Adapter()
    adapter.label = adapter.op = lambda *_: 1 / 0
    with Tracer(adapter).enter_node("add"):
        [found] = capture().diagnostics
    assert found.node.name == "add"
    assert found.notes == ("the adapter's `label`, `op` failed (ZeroDivisionError: division by zero)",)


def test_a_class_is_refused_as_an_adapter():
    with pytest.raises(TypeError, match="pass an instance"):
        Tracer(Adapter)
