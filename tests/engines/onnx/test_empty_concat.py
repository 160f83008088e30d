import onnxruntime
import pytest
from onnx_text import check, model


def test_an_empty_operand_of_concat_that_onnxruntime_refuses_at_load():

    text = "g (float[0,{}] a, float[2,3] b) => (float[?,?] y) {{ y = Concat<axis = 0>(a, b) }}".format
    with pytest.raises(Exception, match="ShapeInferenceError"):
        onnxruntime.InferenceSession(model(text(4)).SerializeToString())
    assert [(d.severity, d.code) for d in check(text(4)).diagnostics] == [("error", "spec.concat")]
    onnxruntime.InferenceSession(model(text("N")).SerializeToString())
    assert check(text("N"), dims={"N": 4}).verdict == "ok"
