"""What a release stored opens, whole, in every later one. Never make the files in `v1` again."""

import json
from pathlib import Path

import pytest
from expectations import CASES, ROOT, assert_fits_the_schema
from jsonschema import ValidationError

import anftrace
from anftrace.cli import main
from anftrace.engines import anf, onnx, tflite, torch

STORED = sorted((Path(__file__).parent / "v1").glob("*.json"))


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_a_stored_report_opens_whole_and_renders(path, tmp_path):
    stored = json.loads(path.read_text())
    assert_fits_the_schema(path.read_text())
    stored.pop("profile", None)
    outputs = [f"--output={tmp_path}/again.{suffix}" for suffix in ("json", "txt", "ir", "svg")]
    assert main(["show", str(path), *outputs]) == (stored["verdict"] == "error")
    assert holds(json.loads((tmp_path / "again.json").read_text()), stored)


def test_a_stored_report_needs_none_of_its_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = anftrace.format_text(anftrace.Report.from_json((STORED[0].parent / "fault.json").read_text()))
    assert "17 | x = self.pool(x)" in text and "65 // 2 = 32" in text


@pytest.mark.parametrize(
    ("engine", "target", "inputs"),
    [
        (anf, f"{ROOT}/samples/mlp.py:model", [[2, 3], [3, 4], [5, 4]]),
        (onnx, ROOT / "samples/unet.onnx", None),
        (tflite, CASES / "tflite/while_reshape.tflite", None),
        (torch, f"{ROOT}/samples/unet.py:UNet", [[1, 3, 8, 8]]),
    ],
)
def test_snapshots_fit_the_schema(engine, target, inputs):
    """Every engine's faults are validated with its cases."""
    drawn = engine.snapshot(target, inputs)
    assert drawn.graph.vertices
    assert_fits_the_schema(drawn.to_json())


def test_a_profile_fits_the_schema():
    assert_fits_the_schema(onnx.profile(ROOT / "samples/unet.onnx", runs=1).to_json())


def test_the_schema_refuses_a_wrong_report():
    with pytest.raises(ValidationError, match="fatal"):
        assert_fits_the_schema(STORED[0].read_text().replace('"severity": "error"', '"severity": "fatal"'))
