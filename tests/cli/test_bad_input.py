"""Bad input gets exit 2 and one line, or a diagnostic. Nothing hangs, and nothing is left behind."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest
from expectations import CASES, ROOT
from onnx_text import model

from anftrace import Report, dump
from anftrace.cli import main

UNET = ROOT / "samples/unet.onnx"
COMMANDS = [
    *(["check", f"bad{suffix}"] for suffix in (".onnx", ".onnxtxt", ".tflite", ".pt2", ".py:model")),
    *(["show", f"bad{suffix}"] for suffix in (".json", ".ir")),
    ["profile", "bad.onnx"],
]
CLASH = "g (float[2,3] x, float[4] w) => (float[2,3] y) { [add] y = Add(x, w) }"


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (Path.touch, "is empty"),
        (Path.mkdir, "is a folder"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_text("\n\n<!DOCTYPE html>\n<html lang=en>"), "web page"),
        (lambda path: dump(Report(), "r.html") or os.rename("r.html", path), "anftrace's page"),
        (lambda path: path.write_text("<!-- saved -->\n<html>", "utf-16"), "web page"),
        (
            lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0"),
            "git lfs pull",
        ),
        (lambda path: path.touch() or os.truncate(path, 2 << 40), "over the limit"),
    ],
    ids=["absent", "empty", "folder", "fifo", "page", "our page", "saved page", "pointer", "huge"],
)
def test_what_is_no_model(run, command, make, cause):
    name = command[1].partition(":")[0]
    make(Path(name))
    status, line = run(*command)
    assert status == 2 and name in line and cause in line


@pytest.mark.parametrize("part", [0.01, 0.3, 0.9])
@pytest.mark.parametrize(
    "whole",
    [
        UNET,
        CASES / "onnx/if_squeeze.onnxtxt",
        CASES / "tflite/while_reshape.tflite",
        ROOT / "tests/release/v1/fault.json",
    ],
    ids=lambda path: path.suffix,
)
def test_a_cut_file(run, whole, part):
    content = whole.read_bytes()
    Path(whole.name).write_bytes(content[: int(len(content) * part)])
    status, line = run("show" if whole.suffix == ".json" else "check", whole.name)
    assert status == 2 and whole.name in line


def test_a_report_of_a_newer_version(run):
    Path("new.json").write_text('{"version": 2, "findings": []}')
    status, line = run("show", "new.json")
    assert status == 2 and "new.json" in line and "version 2" in line and "upgrade" in line


@pytest.mark.parametrize(
    ("command", "flag"),
    [("check", "-o"), ("check", "--trace"), ("check", "--log"), ("draw", "-o"), ("profile", "--descriptors")],
)
def test_an_output_that_cannot_be_written(run, command, flag):
    Path("file").touch()
    status, line = run(command, UNET, flag, "file/out.json")
    assert status == 2 and "file/out.json: Not a directory" in line


def test_the_input_is_never_written_over(run):
    Path("dump.ir").write_bytes(content := (CASES / "mindspore/arg_count.ir").read_bytes())
    assert run("show", "dump.ir", "-o", "./dump.ir")[0] == 2
    assert Path("dump.ir").read_bytes() == content


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.onnxtxt", "g () => (float y) {" + "y = If(c) <then_branch = g () => (float y) {" * 50_000),
        ("m.py", "def f(x): return " + "(" * 50_000),
        ("m.py", "def f(x): return x" + " + x" * 50_000),
        ("m.json", '{"version": 1, "diagnostics": ' + "[" * 50_000),
    ],
    ids=["graphs", "brackets", "operators", "json"],
)
def test_nesting_past_the_limit(run, name, content):
    Path(name).write_text(content)
    command = {"m.py": ["check", "m.py:f", "--input", "[2]"], "m.json": ["show", name]}.get(
        name, ["check", name]
    )
    status, line = run(*command)
    assert status == 2 and name in line and "nest" in line


@pytest.mark.parametrize("command", [["check"], ["draw"], ["profile"]], ids=" ".join)
@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("g (float[2] x) => (float[2] b) { a = Add(x, b) b = Relu(a) }", "graph.cycle"),
        (
            "g (float[2] x) => (float[2] y) { y = my.F(x) } "
            '<domain: "my", opset_import: ["my" : 1]> F (a) => (b) { b = my.F(a) }',
            "graph.recursion",
        ),
    ],
    ids=["cycle", "recursion"],
)
def test_a_graph_that_never_ends(run, command, text, code):
    onnx.save(model(text, domains=', "my" : 1'), "m.onnx")
    status, report = run(*command, "m.onnx", "-o", "m.svg")
    assert status == 1 and f"error[{code}]" in report


@pytest.mark.parametrize("command", ["check", "profile"])
@pytest.mark.parametrize("location", ["../sizes.bin", "{}/sizes.bin", "link.bin"])
def test_data_outside_the_folder_is_not_read(run, tmp_path, command, location):
    Path("home").mkdir()
    Path("sizes.bin").write_bytes((4242).to_bytes(8, "little"))
    Path("home/link.bin").symlink_to("../sizes.bin")
    proto = model("g (float[6] x) => (float[?] y) { y = Reshape(x, s) }")
    tensor = proto.graph.initializer.add(name="s", data_type=7, dims=[1], data_location=1)
    tensor.external_data.add(key="location", value=location.format(tmp_path))
    Path("home/m.onnx").write_bytes(proto.SerializeToString())
    status, report = run(command, "home/m.onnx")
    assert status == 1 and "outside the model's folder" in " ".join(report.split()) and "4242" not in report


@pytest.mark.parametrize(
    "recorded", ["pipe.py", "folder.py", "private.txt", "link.py", "/dev/zero", "a\0.py"]
)
def test_a_recorded_path_is_excerpted_only_if_it_is_a_source_file(run, recorded):
    os.mkfifo("pipe.py")
    os.mkdir("folder.py")
    Path("private.txt").write_text("private words\n")
    Path("link.py").symlink_to("private.txt")
    proto = model(CLASH)
    proto.graph.node[0].metadata_props.add(
        key="pkg.torch.onnx.stack_trace", value=f'File "{recorded}", line 1, in f'
    )
    onnx.save(proto, "m.onnx")
    status, report = run("check", "m.onnx", "--format", "json")
    assert status == 1 and recorded.partition("\0")[0] in report and "private words" not in report


@pytest.mark.parametrize("command", ["check", "draw", "profile"])
@pytest.mark.parametrize("size", [3, 4])
def test_control_characters_stay_text(capsys, command, size):
    nasty = '\x1b]0;title\x07\x9b2J\r\u202e<b>"\\'
    proto = model(CLASH.replace("[4]", f"[{size}]"))
    node, graph = proto.graph.node[0], proto.graph
    node.name = graph.name = node.input[0] = graph.input[0].name = nasty
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = nasty
    node.metadata_props.add(
        key="pkg.torch.onnx.stack_trace", value=f'File "{nasty[:4]}.py", line 1, in f\n {nasty}'
    )
    onnx.save(proto, "m.onnx")
    assert main([command, "m.onnx", "-v", "-o", "m.svg", "-o", "m.ir", "-o", "m.txt"]) == size - 3
    drawn = "".join(ElementTree.parse("m.svg").getroot().itertext())
    shown = "".join(
        [*capsys.readouterr(), drawn, *(Path(f).read_bytes().decode() for f in ("m.ir", "m.txt"))]
    )
    assert "\\x1b]0;title" in shown and shown.replace("\n", "").replace("\xa0", "").isprintable()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_file_and_no_process(tmp_path, number):
    command = [sys.executable, "-m", "anftrace", "profile", UNET, "--runs", "10000000", "-o", "heat.svg"]
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "start_new_session": True}
    # A background job inherits an ignored Ctrl-C.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, **options) as process:
        try:
            while not list(tmp_path.glob("*/ran.onnx")):
                assert process.poll() is None
                time.sleep(0.05)
            process.send_signal(number)
            assert (process.wait(60), process.stderr.read()) == (130, b"")
        finally:
            process.kill()
    assert [path.name for path in tmp_path.iterdir() if "anftrace" in path.name or "heat" in path.name] == []
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
