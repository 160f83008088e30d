"""A report quotes the model's own source, and nothing else that lies on this machine."""

import os

import onnx
import pytest
from onnx_text import model

import anftrace
from anftrace import Location
from anftrace.cli import main

SOURCE = """import os
TOKEN = "canary-one"


def forward(x, w):
    return x @ w  # the model's line


def other():
    return "canary-two"
"""
OUTPUTS = ("r.json", "r.txt", "r.ir", "r.dot", "r.svg")


@pytest.fixture
def outputs_for(tmp_path, capsys):
    (tmp_path / "app.py").write_text(SOURCE)

    def outputs_for(recorded, *flags):
        proto = model("g (float[2,3] x, float[4,5] w) => (y) { y = MatMul(x, w) }")
        proto.graph.node[0].doc_string = recorded.format(tmp_path / "app.py")
        onnx.save(proto, "m.onnx")
        files = [word for name in OUTPUTS for word in ("-o", name)]
        assert main(["check", "m.onnx", *files, "--log", "log.jsonl", "--trace", "t.json", *flags]) == 1
        out, err = capsys.readouterr()
        return out + "".join((tmp_path / name).read_text() for name in (*OUTPUTS, "log.jsonl", "t.json")), err

    return outputs_for


@pytest.mark.parametrize(
    "recorded",
    [
        "{}(2): forward",
        "{}(2): <module>",
        "{}(10): forward",
        'File "{}", line 2, in forward\n    y = x @ w',
        'File "{0}", line 10, in main\nFile "{0}", line 6, in forward',
    ],
)
def test_a_position_that_is_not_the_models_is_not_quoted(outputs_for, recorded):
    written, _ = outputs_for(recorded)
    assert "canary" not in written


def test_the_models_own_line_is_quoted_and_that_is_said(outputs_for):
    written, said = outputs_for("{}(6): forward")
    assert "return x @ w" in written and "canary" not in written
    assert "source from app.py" in said and "--no-source" in said


@pytest.mark.parametrize("recorded", ["{}(6): forward", 'File "{}", line 6, in forward\n    return x @ w'])
def test_no_source_leaves_only_the_position(outputs_for, recorded):
    written, said = outputs_for(recorded, "--no-source")
    assert "x @ w" not in written and "app.py:6" in written and not said


def test_a_stored_report_reads_no_file(tmp_path, run, outputs_for):
    outputs_for("{}(2): forward")
    assert "canary" not in run("show", "r.json")[1]


@pytest.mark.parametrize("path", [r"\\host\share\a.py", "//host/share/a.py", r"\\?\UNC\host\a.py"])
def test_a_network_path_is_not_touched(path, monkeypatch):
    touched = []
    for name in ("stat", "lstat"):
        real = getattr(os, name)

        def spy(asked, *args, real=real, **kwargs):
            if "host" in str(asked):
                touched.append(asked)
                raise OSError
            return real(asked, *args, **kwargs)

        monkeypatch.setattr(os, name, spy)

    class Recorded(anftrace.Adapter):
        def location(self, obj, ctx):
            return Location(path, 3, function="forward", recorded=True)

    with anftrace.Tracer(Recorded()).enter_node("add"):
        assert "a.py:3" in anftrace.format_text(anftrace.capture())
    assert not touched
