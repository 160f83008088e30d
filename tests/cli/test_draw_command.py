import json
from xml.etree import ElementTree

import pytest
from expectations import ROOT

from anftrace.cli import main

UNET = str(ROOT / "samples/unet.onnx")


def words(path):
    return "".join(ElementTree.parse(path).getroot().itertext())


def test_draw(capsys):
    assert main(["draw", UNET, "--input", "[5,3,8,8]", "--around", "down1", "-o", "g.svg"]) == 0
    assert capsys.readouterr().out == "graph: around `down1`: 8 of 34 nodes\n"
    assert "down1.conv" in words("g.svg") and "f32[5,8," in words("g.svg")
    assert "head" not in words("g.svg")


def test_a_faulty_model_is_drawn_whole():
    assert main(["draw", UNET, "--input", "x=[1,3,65,64]", "-o", "g.svg"]) == 1
    assert "64 vs 65" in words("g.svg") and "head.weight" in words("g.svg")


def test_a_clean_check_writes_the_whole_model(tmp_path, capsys):
    assert main(["check", UNET, "--input", "x=[1,3,8,8]", "-o", "m.ir", "-o", "m.svg", "-o", "m.json"]) == 0
    assert capsys.readouterr().out == "x: f32[1,3,8,8] -> f32[1,1,8,8]\nok: no error found\n"
    assert "conv2d: f32[1,4,8,8] = Conv(x, stem.weight, stem.bias)" in (tmp_path / "m.ir").read_text()
    assert "head.weight" in words("m.svg")
    assert json.loads((tmp_path / "m.json").read_text())["graph"] is None


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ([], "required: -o"),
        (["--around", "down", "-o", "g.svg"], "the nearest names are `down1`, `down2`"),
        (["--engine", "other", "-o", "g.svg"], "invalid choice"),
        (["--inline", "-o", "g.svg"], "--inline doesn't apply"),
    ],
)
def test_bad_flags(capsys, flags, complaint):
    assert main(["draw", UNET, *flags]) == 2
    assert complaint in capsys.readouterr().err
