"""The sample engine, found by the entry point in its `pyproject.toml`. CI also installs it with pip."""

import ast
import importlib
import json
import runpy
import shutil
import tomllib

import networkx
import pytest
from expectations import ROOT
from plugins import anftrace_with, register

from anftrace import InputError, Value
from anftrace.checking import check, snapshot

PLUGIN = ROOT / "samples/plugin"
SOURCE = PLUGIN / "anftrace_nodelink.py"
HEALTHY = (PLUGIN / "healthy.json").read_text()
ENGINE = runpy.run_path(str(SOURCE))["ENGINE"]


def test_the_command_gives_origins_checked_help_and_a_diagram(tmp_path):
    shutil.copytree(PLUGIN, tmp_path, dirs_exist_ok=True)
    project = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]
    register(tmp_path, project["entry-points"]["anftrace.engines"])
    done = anftrace_with(tmp_path, "check", "faulty.json", "-o", "fault.dot")
    assert (done.returncode, done.stderr) == (1, "")
    for words in ("402 vs 400", "of weight `w`", "input `extra`", "help: passes with"):
        assert words in done.stdout
    assert "joined" in (tmp_path / "fault.dot").read_text()
    assert anftrace_with(tmp_path, "check", "healthy.json").returncode == 0


def test_the_help_holds():
    (fault,) = check(PLUGIN / "faulty.json", engine=ENGINE).diagnostics
    spec = fault.help.removeprefix("passes with ").partition(", but")[0]
    assert spec == "extra=f32[batch,16]"
    assert check(PLUGIN / "faulty.json", [spec], engine=ENGINE).verdict == "ok"


def test_named_sizes_get_their_condition():
    report = check(PLUGIN / "healthy.json", ["extra=[batch,width]"], engine=ENGINE)
    assert (report.verdict, [c.expression for c in report.accepts.conditions]) == ("ok", ["width == 16"])


def test_a_snapshot_has_the_inferred_types():
    graph = snapshot(PLUGIN / "healthy.json", dims={"batch": 4}, engine=ENGINE).to_networkx()
    assert graph.nodes["logits"]["value"] == Value("f32", [4, 10])


@pytest.mark.parametrize("edges", ["edges", "links"])
def test_what_networkx_saves_opens(tmp_path, edges):
    graph = networkx.DiGraph()
    graph.add_node(0, op="weight", shape=[3, 5])
    graph.add_node(1, op="input", shape=[2, 3])
    graph.add_node(2, op="matmul")
    graph.add_edges_from([(0, 2, {"index": 1}), (1, 2, {"index": 0})])
    (tmp_path / "g.json").write_text(json.dumps(networkx.node_link_data(graph, edges=edges)), "utf-8-sig")
    assert check(tmp_path / "g.json", engine=ENGINE).verdict == "ok"
    (fault, _) = check(tmp_path / "g.json", ["i64[2,3]"], engine=ENGINE).diagnostics
    assert fault.help == "passes with 1=f32[2,3]"


def test_an_unknown_operator_is_undecided(tmp_path):
    (tmp_path / "g.json").write_text(HEALTHY.replace("glu", "other"))
    assert check(tmp_path / "g.json", engine=ENGINE).verdict == "undecided"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Expecting value"),
        (HEALTHY[:200], "not a node-link graph"),
        ("[1]", "not a node-link graph"),
        ('{"version": 1, "diagnostics": []}', "'nodes' is missing"),
        (HEALTHY.replace('"source": "w"', '"source": "typo"'), "'op' is missing"),
        (HEALTHY.replace('"source": "w"', '"source": "logits"'), "no cycle"),
        (HEALTHY.replace("400", "4.5"), "not a node-link graph"),
        (HEALTHY.replace('"axis"', '"axes"'), "`joined` has the wrong operands or data"),
        (HEALTHY.replace("glu", "add"), "`gate` has the wrong operands or data"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "g.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        check(tmp_path / "g.json", engine=ENGINE)


def test_it_is_short_and_uses_public_names_alone():
    assert len(SOURCE.read_text().splitlines()) <= 150
    for node in ast.walk(ast.parse(SOURCE.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("anftrace"):
            assert node.module in ("anftrace", "anftrace.checking", "anftrace.shapes")
            assert {alias.name for alias in node.names} <= {
                *importlib.import_module(node.module).__all__,
                "shapes",
            }
