import json
import os
import pty
import shutil
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from expectations import CASES, ROOT, assert_fits_the_schema
from slices import read_slices

from anftrace import Report
from anftrace.cli import main

HEADER = '<ir_version: 10, opset_import: ["" : 18]>\n'
GOOD = HEADER + "main (float[N,2] x) => (float[N,2] y) { y = Relu(x) }"
BAD = HEADER + "main (float[N,2] x) => (float[N,2] y) { y = MatMul(x, w) }"


@pytest.fixture(autouse=True)
def _models(_in_a_new_folder):
    files = {
        "z.onnxtxt": GOOD,
        "a/bad.onnxtxt": BAD,
        ".cache/x.onnx": "",
        "env/pyvenv.cfg": "",
        "env/x.onnx": "",
    }
    for name, text in (files | {"stray.py": "import torch\nopen('ran', 'w')"}).items():
        Path("models", name).parent.mkdir(parents=True, exist_ok=True)
        Path("models", name).write_text(text)


def test_a_folder_gives_a_line_for_each_model_in_order(run):
    shutil.copy(CASES / "tflite/valid.tflite", "models/m.tflite")
    status, printed = run("check", "models")
    assert status == 1 and not os.path.exists("ran")
    assert printed.splitlines()[:5] == [
        "error       models/a/bad.onnxtxt: [graph.undefined] `w` is not defined",
        "ok          models/m.tflite",
        "ok          models/z.onnxtxt",
        "",
        "3 models: 2 ok, 1 error",
    ]


def test_an_unreadable_file_stops_nothing(capsys):
    Path("models/b.onnx").write_text("not a model")
    assert main(["check", "absent.onnx", "models", "--format", "json", "-o", "all.jsonl"]) == 2
    out, err = capsys.readouterr()
    lines = [json.loads(line) for line in out.splitlines()]
    assert [line["verdict"] for line in lines] == ["unreadable", "error", "unreadable", "ok"]
    assert lines[2]["target"] == "models/b.onnx" and "not an ONNX model" in lines[2]["problem"]
    assert err.endswith("anftrace: 2 of 4 models could not be checked\n")
    assert Path("all.jsonl").read_text() == out


def test_a_line_of_json_is_the_models_own_report_with_its_target(run):
    alone = run("check", "models/a/bad.onnxtxt", "--format", "json")[1]
    line = run("check", "models/a", "--format", "json")[1]
    assert json.loads(line) == {"target": "models/a/bad.onnxtxt", **json.loads(alone)}
    assert "target" not in json.loads(alone) and Report.from_json(line) == Report.from_json(alone)
    assert_fits_the_schema(line)


def test_whole_reports_and_one_trace_are_written(run):
    run("check", "models", "-o", "all.txt", "--trace", "trace.json")
    assert run("check", "models/a/bad.onnxtxt")[1] in Path("all.txt").read_text()
    names = " ".join(str(event) for event in read_slices(Path("trace.json")))
    assert "Relu" in names and "MatMul" in names
    assert "check one alone" in run("check", "models", "-o", "all.svg")[1]


def test_flags_apply_to_each_model(run):
    shutil.copy("models/z.onnxtxt", "y.onnxtxt")
    both = "check", "y.onnxtxt", "models/z.onnxtxt"
    np.savez("in.npz", x=np.ones((1, 2)))
    assert run(*both, "--dim", "N=3", "--strict")[0] == run(*both, "--input", "x=f64[1,2]")[0] == 0
    assert run(*both, "--input", "x=f64[1,2]", "--strict")[0] == 1
    assert "2 models: 2 error" in run(*both, "--data", "in.npz")[1]


def test_an_ok_keeps_its_conditions(run):
    assert "height % 4 == 0" in run("check", ROOT / "samples/unet.onnx", "models")[1].splitlines()[0]


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command = [sys.executable, "-m", "anftrace", "check", "models"]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=theirs, env={**os.environ, "PYTHONPATH": str(ROOT)}
    )
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"0/2" in shown and b"0/2" not in done.stdout


@pytest.mark.parametrize("change", [lambda a: a, lambda a: a.astype("f8"), lambda a: a[None]])
def test_tflite_data_meets_the_declaration_as_in_litert(run, change):
    path = CASES / "tflite/valid.tflite"
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    inputs = interpreter.get_input_details()
    arrays = {tensor["name"]: change(np.ones(tensor["shape"], tensor["dtype"])) for tensor in inputs}
    np.savez("in.npz", **arrays)
    try:
        for tensor in inputs:
            interpreter.set_tensor(tensor["index"], arrays[tensor["name"]])
        status = 0
    except ValueError:
        status = 1
    assert run("check", path, "--data", "in.npz", "-o", "graph.ir")[0] == status


@pytest.mark.parametrize(
    ("shape", "dtype", "status"), [((2, 4), "f4", 0), ((2, 5), "f4", 1), ((2, 4), "f8", 1)]
)
def test_pytorch_takes_data_too(run, shape, dtype, status):
    Path("net.py").write_text("import torch\nmodel = torch.nn.Linear(4, 2)")
    np.savez("in.npz", input=np.ones(shape, dtype))
    assert run("check", "net.py:model", "--data", "in.npz")[0] == status
