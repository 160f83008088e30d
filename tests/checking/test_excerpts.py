"""The source that a whole graph carries."""

import onnx.parser
import pytest

from anftrace import checking

SOURCE = "SECRET = 1\ndef forward(x):\n    y = x\n    return relu(y)\nOTHER = 2\n"


def test_excerpts_are_the_functions_that_ran():
    whole = checking.check("samples/mlp.py:model", ["[2,3]", "[3,4]", "[5,4]"], whole=True).whole
    assert [(e.line, e.end_line) for e in whole.excerpts] == [(3, 4), (6, 8), (10, 11)]
    assert whole.excerpts[0].text == "def dense(x, w):\n    return x @ w"


@pytest.mark.parametrize(
    "line, function, folder, expected",
    [
        (4, "forward", "own", ["def forward(x):\n    y = x\n    return relu(y)"]),
        (1, "forward", "own", []),
        (4, "other", "own", []),
        (4, "forward", "site-packages", []),
    ],
)
def test_a_recorded_position_opens_only_its_own_function(tmp_path, line, function, folder, expected):
    source = tmp_path / folder / "net.py"
    source.parent.mkdir()
    source.write_text(SOURCE)
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
    )
    trace = f'File "{source}", line {line}, in {function}'
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    onnx.save(model, tmp_path / "m.onnx")
    assert [e.text for e in checking.check(tmp_path / "m.onnx", whole=True).whole.excerpts] == expected
