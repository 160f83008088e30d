import re
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import graphviz
import pytest
import toy
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from anftrace import Diagnostic, Location, Report, Value, capture, to_graphviz
from anftrace.info.text import displayed
from anftrace.render.images import render
from anftrace.render.labels import wrap
from anftrace.report.records import Argument, Call, Edge, Graph, Group, Lineage, Node, Operand, Step, Vertex

SVG = "{http://www.w3.org/2000/svg}"
RED, AMBER, BLUE = "#c62828", "#a86400", "#1f5fbf"
FIRST_PATH, SECOND_PATH = "#0072b2", "#009e73"


def draw(report):
    return ElementTree.fromstring(render(to_graphviz(report).source, "svg"))


def lines(element):
    return [(text.text or "").replace("\xa0", " ") for text in element.iter(f"{SVG}text")]


def parts(picture, kind):
    return [group for group in picture.iter(f"{SVG}g") if group.get("class") == kind]


def paint(element, attribute):
    return [shape.get(attribute) for shape in element if shape.tag in (f"{SVG}path", f"{SVG}polygon")]


def part(picture, kind, line):
    (found,) = [element for element in parts(picture, kind) if line in lines(element)]
    return found


def clash():
    """Both sizes come from `x`, by paths that share their first edge."""
    where = Location("/models/net.py", 7, text="    y = a + b", function="net")
    turn = Location("/models/net.py", 6, text="    b = a.T")
    x, a = Node("x", "input", value=Value("f32", [2, 3])), Node("a", "relu", "encoder.0")
    b, y = Node("b", "transpose", location=turn), Node("y", "add", location=where)
    moved = Step("b", location=turn, index=0, size=3, effect="moved", sources=(1,))
    vertices = Vertex(y, 1, "focus"), Vertex(x, 0, "step"), Vertex(a, 1, "step"), Vertex(b, 1, "step")
    vertices += Vertex(Node("net", "call"), 0, "call"), Vertex(Node("bias", "neg"), 1, cut=True)
    edges = (
        Edge(1, 2, x.value, origins=(0, 1), skipped=12),
        Edge(2, 3, x.value, origins=(1,)),
        Edge(2, 0, x.value, origins=(0,)),
        Edge(3, 0, Value("f32", [3, 2]), origins=(1,)),
        Edge(5, 0, Value("f32", [])),
        Edge(4, 0, kind="call"),
    )
    return Diagnostic(
        "error",
        "shape.broadcast",
        "sizes differ: 2 vs 3",
        help="drop the transpose",
        node=y,
        stack=(Call("main", (Argument("x", x.value),), Location("main.py", 2, text="net(x)")), Call("net")),
        operands=(Operand("a"), Operand("b")),
        origins=(
            Lineage(0, 0, (Step("x", "input", index=0, size=2, effect="set"),), size=2),
            Lineage(1, 0, (moved, Step("x", "input", index=1, size=3, effect="set")), size=3),
        ),
        graph=Graph(vertices, edges, (Group("main(x: f32[2,3])"), Group("net()", 0)), omitted=1234),
    )


def scene(*attributes):
    nodes = [Node(f"n{number}", attributes=facts) for number, facts in enumerate(attributes)]
    return Report(graph=Graph(tuple(map(Vertex, nodes))))


def fills(picture, count):
    return [paint(part(picture, "node", f"n{number}"), "fill")[0] for number in range(count)]


def test_golden(snapshot):
    assert to_graphviz(Report((clash(),))).source == snapshot


def test_a_captured_failure(tmp_path, either_graphviz):
    picture = draw(capture(toy.mlp_failure(tmp_path)))
    failing = part(picture, "node", "inner dimensions differ: 128 vs 10")
    assert lines(failing)[:4] == ["matmul", "mlp.py:4", "return x @ w", "error[shape.matmul]"]
    assert paint(failing, "stroke") == [RED]
    assert part(picture, "cluster", "dense(x: f32[32,128], w: f32[10,128])") is not None
    assert paint(part(picture, "edge", "f32[10,128] (B)"), "stroke")[0] == SECOND_PATH
    assert lines(picture)[:5] == [
        "A",
        "128 is axis 1 of input `w1`",
        "B",
        "10 is axis 1 of input `w2`, moved to axis 0 here",
        "mlp.py:8  return dense(h, w2.T)",
    ]


def test_the_source_is_stable(tmp_path):
    first, second = (capture(toy.mlp_failure(tmp_path)) for _ in range(2))
    assert to_graphviz(first).source == to_graphviz(Report.from_json(second.to_json())).source


def test_paths_calls_and_cuts():
    picture = draw(Report((clash(),)))
    shared = part(picture, "edge", "+12 nodes")
    assert lines(shared)[0] == "f32[2,3] (A, B)"
    assert paint(shared, "stroke")[:2] == [FIRST_PATH, SECOND_PATH]
    assert sum(path.get("stroke-dasharray") == "5,2" for path in picture.iter(f"{SVG}path")) == 1
    assert paint(part(picture, "node", "bias"), "fill") == ["#f3f4f6"]
    assert {"...", "+1,234 nodes not shown", "module encoder.0", "help: drop the transpose"} <= {
        *lines(picture)
    }


def test_paths_with_one_sentence_are_both_in_the_legend():
    first = clash().origins[0]
    shown = lines(draw(Report((replace(clash(), origins=(first, replace(first, operand=1))),))))
    assert shown[:4] == ["A", "2 is axis 0 of input `x`", "B", "`b`: axis 0 is 2"]


def test_a_sentence_about_both_paths():
    constant = Step("shape", "constant", size=1, effect="set")
    free = Step("x", "input", attributes={"dynamic axes": "0"}, index=0, size=4, effect="set")
    origins = Lineage(0, 0, (constant,), size=1), Lineage(1, 0, (free,), size=4)
    shown = lines(draw(Report((replace(clash(), origins=origins),))))
    assert "note: 1 is fixed in constant `shape`, but axis 0 of input `x` is dynamic" in shown


@pytest.mark.parametrize(("severity", "colour"), [("error", RED), ("warning", AMBER), ("note", BLUE)])
def test_severity_is_a_colour_and_a_word(severity, colour):
    picture = draw(Report((Diagnostic(severity, "odd", "look here"),)))
    assert paint(part(picture, "node", f"{severity}[odd]"), "stroke") == [colour]


@pytest.mark.parametrize(
    ("severities", "drawn", "footer"),
    [
        ("note warning error warning error", {"m2", "m4", "m1"}, "2 more diagnostics not drawn"),
        ("note warning", {"m1"}, "1 more diagnostic not drawn"),
        ("note note", {"m0", "m1"}, None),
    ],
)
def test_several_diagnostics(severities, drawn, footer):
    diagnostics = [replace(clash(), severity=s, message=f"m{i}") for i, s in enumerate(severities.split())]
    shown = lines(draw(Report(tuple(diagnostics))))
    assert {line for line in shown if re.fullmatch(r"m\d", line)} == drawn
    assert [line for line in shown if "not drawn" in line] == ([footer] if footer else [])


def test_no_graph_still_shows_message_and_stack():
    shown = lines(draw(Report((replace(clash(), graph=None),))))
    assert {"sizes differ: 2 vs 3", "main(x: f32[2,3])", "main.py:2  net(x)", "net"} <= {*shown}


def test_nothing_to_show():
    assert lines(draw(Report())) == ["no error found"]
    assert lines(draw(Report(graph=Graph(caption="empty")))) == ["empty", "no nodes"]


def test_a_snapshot(either_graphviz):
    vertices = (
        Vertex(Node("stem", "Conv", attributes={"time": 0.1 + 0.2}), 0),
        Vertex(Node("layers"), 1, merged=40),
        Vertex(Node("head", value=Value("f32", [1, 10])), 1, "focus"),
    )
    groups = Group("model"), Group("encoder", 0), Group("... 9 frames\nidle()", 1)
    picture = draw(Report(graph=Graph(vertices, (Edge(0, 1), Edge(1, 2)), groups, caption="around head")))
    assert lines(part(picture, "node", "stem")) == ["stem", "Conv", "time: 0.3"]
    assert paint(part(picture, "node", "stem"), "fill") == ["#ffffff"]
    assert lines(part(picture, "node", "layers")) == ["layers", "40 nodes"]
    assert lines(part(picture, "node", "head")) == ["head", "f32[1,10]"]
    assert paint(part(picture, "node", "head"), "fill") == ["#fff8c5"]
    titles = [lines(cluster) for cluster in parts(picture, "cluster")]
    assert titles == [["around head"], ["model"], ["encoder"], ["... 9 frames", "idle()"]]


def test_a_share_is_heat():
    shares = [0, 0.25, 1, 7, -1, float("nan"), True, "most"]
    picture = draw(scene(*({"share": share} for share in shares)))
    assert fills(picture, 8) == ["#ffffff", "#ffc699", "#ff8c33", "#ff8c33", *["#ffffff"] * 4]
    assert "share: 25.0%" in lines(picture)


def test_a_fill_for_each_delegate_or_provider():
    gpu, cpu = {"delegate": "GPU"}, {"provider": "CPU"}
    picture = draw(scene(gpu, gpu, cpu, {}, {"provider": "CUDA", "share": 1.0}))
    first, second, third, plain, hot = fills(picture, 5)
    assert first == second != third != plain
    assert hot == "#ff8c33"
    (key,) = parts(picture, "cluster")
    assert lines(key)[:2] == ["delegate: GPU", "provider: CPU"]
    assert {first, third} <= {*paint(key, "fill")}


def test_it_shows_itself_in_a_notebook(either_graphviz):
    diagram = to_graphviz(Report())
    assert isinstance(diagram, graphviz.Digraph)
    assert "no error found" in diagram._repr_mimebundle_(include=None, exclude=None)["image/svg+xml"]


def test_graphviz_is_imported_on_use():
    code = "import sys, anftrace; assert not {'graphviz', 'pygraphviz'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_wrapping():
    assert wrap("one two\r\n\n three", 5, 3) == ["one", "two", "three"]
    assert wrap("x" * 20_000, 8, 2) == ["xxxxxxxx", "xxxxx..."]
    assert wrap("a\nb\nc", 8, 2) == ["a", "b..."]
    assert wrap("a" + " " * 100 + "b", 8, 2) == ["a", "..."]
    assert wrap(" \n\u3000", 8, 2) == []


TRAPS = [
    "x:0",
    "aten::add",
    "<lambda>",
    "C:\\new",
    "&lt;",
    "&#93;",
    "&amp;lt;",
    "&",
    "\0",
    "end\\",
    "\x1b[0m",
]
TRAPS += [
    "\uffff",
    "\ud800",
    "]",
    "]]>",
    "\\N\\G\\E\\T\\H\\L",
    "\\\\",
    "\\l",
    '"',
    "'",
    "<b>",
    "-->",
    "{a|b}",
]
TRAPS += ["@$ф✓↵", "模型", "😀", "\t", "\r", "\n", " ", "", "\u202e", "\u200b", "%s"]
awkward = st.lists(st.sampled_from(TRAPS) | st.text(max_size=1), max_size=3).map("".join)


def everywhere(name):
    """A report with `name` in each place that takes other people's text."""
    value = Value.opaque(name)
    node = Node(name, "op", name, value, Location("f.py", 1, text=name), {name: name, "provider": name})
    vertices = Vertex(node, 0, "focus"), Vertex(Node(name), 0)
    graph = Graph(vertices, (Edge(1, 0, value),), (Group(name),), caption=name)
    return Report((Diagnostic("error", name, name, name, node, notes=(name,), graph=graph),))


def squeezed(texts):
    return "".join("".join(texts).split())


def spelled(name):
    return squeezed(displayed(line.removesuffix("\r")) for line in name.strip().split("\n"))


@settings(
    max_examples=12,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(awkward, min_size=8, max_size=8))
@example(TRAPS)
def test_any_name_or_source_line_survives(either_graphviz, names):
    nodes = [Node(name) for name in names] + [Node("", location=Location(None, text=name)) for name in names]
    picture = draw(Report(graph=Graph(tuple(map(Vertex, nodes)))))
    shown = {node.findtext(f"{SVG}title"): squeezed(lines(node)) for node in parts(picture, "node")}
    assert len(shown) == len(nodes)
    for number, name in enumerate(names):
        first, _, rest = name.strip().partition("\n")
        assert shown[f"g_{number}"] == spelled(name)
        assert shown[f"g_{len(names) + number}"] == spelled(first) + "..." * bool(rest)


@pytest.mark.parametrize("name", ["]", "<lambda>\\", "&lt;\\G\0\uffff"])
def test_text_survives_in_every_place(either_graphviz, name):
    # Two names, scope, source line, type twice, attributes 3, code, message, title, legend 4.
    assert squeezed(lines(draw(everywhere(name)))).count(spelled(name)) == 16 + (name == "]")


@pytest.mark.parametrize("name", ["", " \n", "x" * 20_000, "\\" * 20_000, "'" * 20_000], ids=range(5))
def test_blank_or_endless_text_keeps_its_label(either_graphviz, name):
    shown = lines(draw(everywhere(name)))
    assert "op · f.py:1" in shown
    assert max(map(len, shown)) < 100
