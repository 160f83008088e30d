import toy
from toy import Function, Op

from anftrace import Diagnostic, Report, Tracer, capture, dump
from anftrace import snapshot as take_snapshot
from anftrace.render.listing import format_listing


def marked(text):
    return [" ".join(line.split()) for line in text.splitlines() if line.startswith("#")]


def test_the_stack_is_marked(tmp_path, monkeypatch, snapshot):
    monkeypatch.chdir(tmp_path)
    report = capture(toy.mlp_failure(tmp_path))
    dump(report, "failure.ir")
    text = (tmp_path / "failure.ir").read_text()
    assert marked(text) == [
        "#0 block: ? = call(x, w1, w2) // mlp.py:11 return block(x, w1, w2)",
        "#1 dense: ? = call(h, T) // mlp.py:8 return dense(h, w2.T)",
        "#2 matmul: ? = matmul(x, w) // mlp.py:4 return x @ w",
    ]
    assert "T: f32[10,128] = transpose(w2)" in text
    assert format_listing(Report.from_json(report.to_json())) == text == snapshot


def test_a_long_graph_is_cut_around_the_mark():
    nodes = [Op(f"n{i}", "neg") for i in range(1000)]
    text = format_listing(capture(toy.fail([Function("f", [], nodes), nodes[500]])))
    assert marked(text) == ["#0 n500: ? = neg()"]
    assert "220 earlier nodes not listed" in text and "480 later nodes not listed" in text


def test_folded_frames_are_counted():
    call = Op("again", "call")
    text = format_listing(capture(toy.fail([Function("f", [], [call]), call] * 100)))
    assert [line.split()[0] for line in marked(text)] == ["#0", "#99"]
    assert "Not listed: 98 frames of the 100" in text


def test_callees_without_room_are_counted():
    class Calling(toy.ToyAdapter):
        def callees(self, obj, ctx):
            return bodies

    bodies = [Function(f"g{i}") for i in range(30)]
    text = format_listing(
        take_snapshot(Tracer(Calling()), [], evaluator=Function("f", [], [Op("y", "case")]))
    )
    assert text.count("\ngraph g") == 23
    assert "not listed: 7 graphs called from here" in text


def test_a_node_that_the_engine_does_not_list_still_shows_with_its_weights():
    node = Op("y\x1b", "neg", None, [Op("w", "weight", "f32[3]")])
    text = format_listing(capture(toy.fail([Function("f"), node], "two\nlines")))
    assert "// lines\n" in text
    assert "w: f32[3] = weight\n#0   y\\x1b: ? = neg(w)\n" in text


def test_nothing_to_list():
    assert format_listing(Report()) == "// this report holds no graph to list\n"
    assert format_listing(Report((Diagnostic("error", "c", "m"),))) == "// error[c]: m\n"
