import json

import pytest
from expectations import CASES, assert_holds, rows

import anftrace
from anftrace.cli import main
from anftrace.engines import torch as engine


@pytest.mark.parametrize("row", rows("torch"))
def test_a_fault_is_found_and_other_inputs_pass(row):
    target = str(CASES / "torch" / row["file"])
    assert_holds(engine.check(target, row["inputs"]), row)
    if row["ok_inputs"]:
        assert engine.check(target, row["ok_inputs"]).verdict == "ok"


def test_the_report_reads_as_it_should(monkeypatch, snapshot):
    monkeypatch.chdir(CASES / "torch")
    text = anftrace.format_text(engine.check("flatten_linear.py:model", ["f32[8,3,32,32]"]))
    assert "  --> flatten_linear.py:14:16 in forward (module head.0)" in text
    assert "note: 432 is axis 1 of weight `head.0.weight`" in text
    assert "help: passes with photo=f32[8,3,24,24]" in text
    assert text == snapshot


def test_the_command_keeps_a_files_own_output_off_stdout(tmp_path, capsys):
    (tmp_path / "m.py").write_text("from torch import nn\nprint('hello')\nmodel = nn.Linear(2, 3)\n")
    assert main(["check", f"{tmp_path}/m.py:model", "--input", "4x5", "--format", "json"]) == 1
    out, err = capsys.readouterr()
    assert (json.loads(out)["verdict"], err) == ("error", "hello\n")


def test_draw_and_the_listing_know_the_modules(tmp_path):
    command = ["draw", str(CASES / "torch/skip_cat_odd.py:model"), "--input", "2x1x32x32"]
    assert main([*command, "-o", f"{tmp_path}/g.dot", "-o", f"{tmp_path}/g.ir"]) == 0
    assert "merge_deep" in (tmp_path / "g.dot").read_text()
    assert "f32[2,16,16,16] = cat(" in (tmp_path / "g.ir").read_text()


@pytest.mark.parametrize(
    ("source", "inputs", "complaint"),
    [
        ("import torch\n1 / 0", [], "failed on line 2: ZeroDivisionError"),
        ("import torch\ndef net(x): pass", [], "defines no `model`; it has `net`"),
        ("import torch\nmodel = torch.nn.Linear", [], "can't be built without arguments"),
        ("import torch\ndef model(x, y): pass", ["[1]"], "its inputs are `x`, `y`"),
        ("import torch\ndef model(x): pass", ["z=[1]"], "no input `z`"),
    ],
)
def test_a_bad_target_says_why(tmp_path, source, inputs, complaint):
    (tmp_path / "m.py").write_text(source)
    with pytest.raises(anftrace.InputError, match=complaint):
        engine.check(f"{tmp_path}/m.py:model", inputs)
