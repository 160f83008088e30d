"""Source lines and module paths from both of PyTorch's exporters."""

import runpy
import shutil

import pytest
import torch
from expectations import ROOT, assert_clean, only_fault

import anftrace
from anftrace.engines import onnx

SOURCE = (ROOT / "samples/unet.py").read_text().splitlines()
JOIN, CALL = "x = torch.cat([self.grow(x), skip], dim=1)", "x = self.up1(x, full)"


def line_of(text):
    return next(number for number, line in enumerate(SOURCE, 1) if line.strip() == text)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_a_fresh_export_points_at_the_users_line(tmp_path, dynamo):
    script = shutil.copy(ROOT / "samples/unet.py", tmp_path)
    net = runpy.run_path(script)["UNet"]().eval()
    torch.onnx.export(net, (torch.zeros(1, 3, 8, 8),), tmp_path / "m.onnx", dynamo=dynamo, verbose=not dynamo)
    assert_clean(onnx.check(tmp_path / "m.onnx"))

    node = only_fault(onnx.check(tmp_path / "m.onnx", ["[1,3,9,8]"])).node
    assert (node.op, node.scope, node.location.line) == ("Concat", "up1", line_of(JOIN))
    assert (node.location.text.strip(), node.location.caller.line) == (JOIN, line_of(CALL))

    (tmp_path / "unet.py").unlink()
    text = anftrace.format_text(onnx.check(tmp_path / "m.onnx", ["[1,3,9,8]"]))
    assert f"unet.py:{line_of(JOIN)} in forward" in text
    assert (JOIN in text) == dynamo  # The other exporter records no text.


def test_the_sample_export_matches_its_script(monkeypatch):
    monkeypatch.chdir(ROOT)
    location = only_fault(onnx.check("samples/unet.onnx", ["x=[1,3,65,64]"])).node.location
    assert (location.line, location.text, location.caveat) == (line_of(JOIN), JOIN, None)


def test_a_line_that_was_edited_since_the_export_is_shown_as_recorded(tmp_path, monkeypatch):
    (tmp_path / "samples").mkdir()
    (tmp_path / "samples/unet.py").write_text("def forward():\n" + "    edited = True\n" * 99)
    monkeypatch.chdir(tmp_path)
    text = anftrace.format_text(onnx.check(ROOT / "samples/unet.onnx", ["x=[1,3,65,64]"]))
    assert JOIN in text and "has changed" in text and "edited" not in text
