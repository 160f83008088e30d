"""The whole typed graph in a report."""

import json

import pytest
from expectations import CASES, ROOT, assert_fits_the_schema

from anftrace import InputError, Report, checking

UNET = ROOT / "samples/unet.onnx"


@pytest.mark.parametrize(
    ("target", "inputs"),
    [
        (UNET, None),
        (UNET, ["[1,3,65,64]"]),
        (CASES / "onnx/function_second_call.onnxtxt", None),
        (CASES / "tflite/valid.tflite", None),
        (f"{ROOT}/samples/mlp.py:model", [[32, 784], [784, 128], [128, 10]]),
        (f"{ROOT}/samples/unet.py:UNet", ["[1,3,8,8]"]),
    ],
)
def test_it_is_stored_whole_and_only_on_request(target, inputs):
    report = checking.check(target, inputs, whole=True)
    assert Report.from_json(report.to_json()) == report
    assert_fits_the_schema(report.to_json())
    members = report.whole.members
    names = [result.name for member in members for result in member.results]
    assert len(set(names)) == len(names) > 3
    assert all(port.member < index for index, member in enumerate(members) for port in member.operands)
    assert "whole" not in json.loads(checking.check(target, inputs).to_json())


def test_an_axis_leads_back_to_its_origin():
    whole = checking.check(UNET, ["[1,3,64,32]"], whole=True).whole
    link = next(link for link in whole.links if (link.port, link.index) == (whole.outputs[0], 3))
    sizes = [link.size]
    while link.sources:
        sizes.append((link := whole.links[link.sources[0]]).size)
    assert (whole.members[link.port.member].node.name, link.index, link.effect) == ("x", 3, "set")
    assert set(sizes) == {32, 16, 8}


def test_an_index_that_points_at_nothing_is_refused():
    data = json.loads(checking.check(UNET, whole=True).to_json())
    data["whole"]["links"][0]["port"]["result"] = 7
    with pytest.raises(InputError, match="points at nothing"):
        Report.from_json(json.dumps(data))


def test_the_conditions_simplify_every_type():
    members = checking.check(UNET, whole=True).whole.members
    heights = {result.value.shape[2] for m in members if m.node.op != "weight" for result in m.results}
    assert heights == {"height", "height//2", "height//4"}
