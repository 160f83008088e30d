"""Input as people bring it gives the same result as the clean form."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from expectations import CASES, ROOT

UNET = ROOT / "samples/unet.onnx"
MLP = ["--input", "[32,784]", "--input", "[784,128]", "--input", "[128,10]"]
# The file, and the command with {} for its name.
TEXTS = {
    "onnxtxt": (CASES / "onnx/function_second_call.onnxtxt", ["check", "{}"]),
    "anf": (ROOT / "samples/mlp.py", ["check", "{}:model", *MLP]),
    "torch": (CASES / "torch/flatten_linear.py", ["check", "{}:model", "--input", "[8,3,32,32]"]),
    "dump": (CASES / "mindspore/non_ascii.ir", ["show", "{}"]),
    "report": (ROOT / "tests/release/v1/fault.json", ["show", "{}"]),
}
BINARIES = {
    "onnx": (UNET, ["check", "{}", "--input", "[1,3,65,64]"]),
    "tflite": (CASES / "tflite/conv_channels.tflite", ["check", "{}", "--input", "[1,8,8,4]"]),
}
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
}


@pytest.fixture
def result(run):
    def result(name, content, command):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content)
        status, text = run(*(word.format(name) for word in command))
        assert status == 1, text
        text = text.replace(name, "FILE").replace(Path(name).name, "FILE")
        return text.split()  # A longer name moves the columns.

    return result


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("kind", TEXTS)
def test_encodings_and_line_endings(result, kind, saved):
    file, command = TEXTS[kind]
    content = SAVED[saved](file.read_text(encoding="utf-8"))
    assert result(f"b{file.suffix}", content, command) == result(file.name, file.read_bytes(), command)


@pytest.mark.parametrize("kind", TEXTS | BINARIES)
def test_any_script_spaces_and_an_upper_case_suffix(result, kind):
    file, command = (TEXTS | BINARIES)[kind]
    odd = f"мои модели/模型 (2){file.suffix.upper()}"
    assert result(odd, file.read_bytes(), command) == result(file.name, file.read_bytes(), command)


@pytest.mark.parametrize(
    "spec",
    [
        *("x=1,3,65,64", "x:1x3x65x64", "x:[1, 3, 65, 64]", "x=(1,3,65,64)", "x=float32[1,3,65,64]"),
        *("1x3x65x64", "1,3,65,64", "x = (1, 3, 65, 64,)", "x:float32[1, 3, 65, 64]", "x=1×3×65×64"),
        *("x=torch.float32[1,3,65,64]", "x=torch.Size([1, 3, 65, 64])", "x=[1 3 65 64]"),
        *("'x':1x3x65x64", "'x=f32[1,3,65,64]'", "x=FLOAT32[1,3,65,64]", "x=fp32[1,3,65,64]", "x:1X3X65X64"),
    ],
)
def test_spellings_of_an_input(run, spec):
    assert run("check", UNET, "--input", spec) == run("check", UNET, "--input", "x=f32[1,3,65,64]")


@pytest.mark.parametrize("spec", ["{}=2,5", "{}:2x5", "{}:[2, 5]", "{}=(2,5)", "{}:float32[2,5]"])
def test_a_name_may_hold_a_colon(run, spec):
    command = "check", CASES / "tflite/with_source_lines.tflite", "--input"
    assert run(*command, spec.format("serving_default_x:0")) == run(*command, "[2,5]")


@pytest.mark.parametrize("kind", ["onnxtxt", "anf", "torch", "tflite"])
def test_a_wrong_input_name_lists_the_right_ones(run, kind):
    file, command = (TEXTS | BINARIES)[kind]
    status, line = run("check", command[1].format(file), "--input", "imag=[1,2]")
    assert status == 2 and "`imag`" in line and ("`photo`" if kind == "torch" else "`x`") in line


def anftrace(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "anftrace", *arguments], stderr=subprocess.PIPE, **options)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_terminal_that_is_not_utf8(run, encoding):
    dump = TEXTS["dump"][0]
    done = anftrace("show", dump, stdout=subprocess.PIPE, env=os.environ | {"PYTHONIOENCODING": encoding})
    text = run("show", dump)[1]
    assert not text.isascii()
    assert (done.returncode, done.stdout, done.stderr) == (1, text.encode(encoding, "backslashreplace"), b"")


@pytest.mark.parametrize(
    ("arguments", "status"), [(["show", TEXTS["report"][0], "-o", "r.txt"], 1), (["-h"], 0)]
)
def test_a_closed_pipe_changes_nothing_else(arguments, status):
    reader, writer = os.pipe()
    os.close(reader)
    done = anftrace(*arguments, stdout=writer)
    os.close(writer)
    assert (done.returncode, Path("r.txt").exists()) == (status, "-o" in arguments)
    assert re.fullmatch(rb"(note: r.txt quotes source .*\n)?", done.stderr)
