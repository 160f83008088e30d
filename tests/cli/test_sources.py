"""What the outputs quote, what the command says of that, and `--no-source`."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from expectations import ROOT

from anftrace import Diagnostic, Location, Report, format_text
from anftrace.cli import main
from anftrace.report.quoting import without_source
from anftrace.report.records import Node, Operand

SETTINGS = 'KEY = "CANARY_KEY"\ndef forward(x):\n    return x @ CANARY_LINE\n'
FILES = ["r.json", "r.txt", "r.ir", "r.dot"]
OUTPUTS = [word for name in FILES for word in ("-o", name)]
TEXT = '<ir_version: 8, opset_import: ["": 17]> g (float[2,3] x, float[{},5] w) => (float[2,5] y) {{\n{}\n}}'


def exported(trace, rows=4):
    Path("settings.py").write_text(SETTINGS)
    model = onnx.parser.parse_model(TEXT.format(rows, "y = MatMul(x, w)"))
    model.graph.node[0].doc_string = trace
    onnx.save(model, "m.onnx")
    return "m.onnx"


@pytest.fixture
def told(capsys):
    """Everything that a command printed or wrote, and its standard error alone."""

    def told(*arguments):
        assert main(list(map(str, arguments))) in (0, 1)
        out, err = capsys.readouterr()
        written = [*Path().glob("r.*")]
        everything = out + err + "".join(path.read_text() for path in written)
        for path in written:
            path.unlink()
        return everything, err

    return told


@pytest.mark.parametrize(
    "trace",
    [
        "settings.py(1): forward",
        "settings.py(3): other",
        "m.py(1): forward\nsettings.py(1): <module>",
        'File "settings.py", line 1, in forward',
    ],
)
@pytest.mark.parametrize(("command", "rows"), [("check", 4), ("draw", 3), ("profile", 3)])
def test_a_model_cannot_copy_a_private_line(told, trace, command, rows):
    everything, err = told(command, exported(trace, rows), *OUTPUTS)
    assert "settings.py" in everything and "CANARY" not in everything and "quote" not in err


@pytest.mark.parametrize(
    "trace", ["settings.py(3): forward", 'File "settings.py", line 3, in f\n  CANARY_LINE']
)
@pytest.mark.parametrize(("command", "rows"), [("check", 4), ("check", 3), ("draw", 3), ("profile", 3)])
def test_the_models_source_is_quoted_and_named_unless_it_is_refused(told, trace, command, rows):
    arguments = command, exported(trace, rows), *OUTPUTS, "--log", "r.log"
    if command != "draw":
        arguments += "--trace", "r.trace"
    assert "source from settings.py; --no-source leaves it out\n" in told(*arguments)[1]
    everything, err = told(*arguments, "--no-source")
    assert "settings.py" in everything and "CANARY" not in everything and "quote" not in err


def test_several_models_and_a_stored_report(told):
    model = exported("settings.py(3): forward")
    Path("t.onnxtxt").write_text(TEXT.format(4, "y = MatMul(x, w)  # CANARY"))
    main(["check", model, "-o", "stored.json"])
    told("check", model)
    for arguments in ("check", model, "t.onnxtxt", "-o", "r.jsonl"), ("show", "stored.json", *OUTPUTS):
        everything, err = told(*arguments)
        assert "CANARY" in everything and "source from settings.py" in err
        assert "CANARY" not in told(*arguments, "--no-source")[0]


@pytest.mark.parametrize(("function", "is_quoted"), [("f", True), ("other", False)])
def test_a_tflite_line_must_lie_in_the_traced_function(told, function, is_quoted):
    model = (ROOT / "tests/cases/tflite/with_source_lines.tflite").read_bytes()
    Path("m.tflite").write_bytes(model.replace(b"/home/me/p/conv.py", b"./././././/conv.py"))
    Path("conv.py").write_text(f"def {function}():\n" + "    CANARY\n" * 200)
    assert ("CANARY" in told("draw", "m.tflite", "-o", "r.json")[0]) == is_quoted


def test_a_dump_quotes_only_what_it_holds():
    from anftrace.engines.mindspore.parsing import parse_location

    Path("settings.py").write_text(SETTINGS)
    assert parse_location("# In file settings.py:1, 0~3").format() == "settings.py:1:1"


def test_run_leaves_out_lines_and_the_names_of_variables():
    Path("train.py").write_text(
        "import torch\nCANARY_A = torch.ones(2, 3)\nCANARY_B = {'CANARY': torch.ones(4, 5)}\n"
        "CANARY_A @ CANARY_B['CANARY']  # CANARY\n"
    )
    command = [sys.executable, "-m", "anftrace", "run", "--no-source", "--log", "r.log", *OUTPUTS, "train.py"]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=120).stderr
    report = printed[printed.index("error[") :]  # Python's own traceback comes before it.
    assert "train.py:4" in report
    assert "CANARY" not in report + "".join(path.read_text() for path in Path().glob("r.*"))


def test_pieces_of_a_line_go_from_names_and_messages_but_the_models_names_stay():
    line = "y = fc(hidden, table['k'])"
    here, hidden, table = (Location("m.py", 1, a, 1, b, text=line) for a, b in ((5, 27), (8, 14), (16, 26)))
    fault = Diagnostic(
        "error", "shape", '`hidden` and `table["k"]` differ in `fc`', node=Node("fc", location=here),
        operands=(Operand("hidden", use=hidden), Operand("table['k']", use=table)),
        notes=(f"in {line}", 'File "o.py", line 2, in f\n    other(1)'),
    )  # fmt: skip
    report = Report((fault,))
    [bare] = report.without_source().diagnostics
    assert bare.message == "`...` and `...` differ in `fc`"
    assert [operand.name for operand in bare.operands] == ["...", "..."]
    assert bare.notes == ("in ...", 'File "o.py", line 2, in f\n    ...')
    assert (report.quoted_files, report.without_source().quoted_files) == (("m.py",), ())


def test_a_record_that_is_added_later_obeys():
    later = dataclasses.make_dataclass("Later", ["places"], frozen=True)
    stripped = without_source(later({"a": [Location("m.py", 1, text="CANARY")]}))
    assert stripped == later({"a": [Location("m.py", 1)]})


def test_every_stored_report_still_renders_and_opens_without_its_source():
    paths = sorted((ROOT / "tests/release/v1").glob("*.json"))
    assert paths
    for path in paths:
        report = Report.from_json(path.read_text(encoding="utf-8"))
        bare = report.without_source()
        assert '"text"' not in bare.to_json() and Report.from_json(bare.to_json()) == bare
        assert bare.verdict == report.verdict and format_text(bare)
