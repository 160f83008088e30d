"""What the rules say, and that they keep quiet about what they don't know."""

import pytest
from expectations import only_fault
from onnx_text import check

FAULTS = [
    ("float[1,3,8,8] a, float[4,6,3,3] b", "Conv(a, b)", "the kernel takes: 3 vs 6"),
    ("float[1,4,8,8] a, float[3,2,3,3] b", "Conv<group = 2>(a, b)", "3 is not a multiple of 2"),
    ("float[1,3,8,8] a, float[4,3,3,3] b, float[5] c", "Conv(a, b, c)", "`B` is [5], but must be [4]"),
    ("float[1,3,2,8] a, float[4,3,3,3] b", "Conv(a, b)", "wider than the padded input: 3 vs 2"),
    ("float[1,3,8,8] a, float[4,2,2,2] b", "ConvTranspose(a, b)", "the kernel takes: 3 vs 4"),
    ("float[2,3] a, float[3,4] b, float[5] c", "Gemm(a, b, c)", "the bias [5] doesn't broadcast to [2,4]"),
    ("float[2,3,4] a, float[5] b", "BatchNormalization(a, b, b, b, b)", "`scale` is [5], but must be [3]"),
    ("float[2,8] a, float[6] b", "LayerNormalization(a, b)", "6 vs 8"),
    ("float[2,3] a, float[4] b", "QuantizeLinear(a, b)", "`y_scale` is [4], but must be [3]"),
    ("float[5,2,3] a, float[1,16,7] b, float[1,16,4] c", "LSTM<hidden_size = 4>(a, b, c)", "7 vs 3"),
    ("float[2,3] a, int64[4] b", "SoftmaxCrossEntropyLoss(a, b)", "`labels` is [4], but must be [2]"),
    ("float[2,3] a, float[4,5] b", 'Einsum<equation = "ij,jk->ik">(a, b)', "the `j` axes differ: 3 vs 4"),
    ("float[1,2,5,8] a, float[1,2,5,6] b", "Attention(a, b, b)", "head size: 8 vs 6"),
    ("float[2,3] a, int64[4,3] b", "GatherElements<axis = 1>(a, b)", "axis 0: 4 vs 2"),
]


@pytest.mark.parametrize(("inputs", "node", "said"), FAULTS)
def test_a_fault_names_the_clashing_values(inputs, node, said):
    fault = only_fault(check(f"main ({inputs}) => (y) {{ y = {node} }}", opset=23))
    assert fault.severity == "error"
    assert said in fault.message


@pytest.mark.parametrize(("inputs", "node", "_"), FAULTS)
def test_different_symbols_are_no_clash(inputs, node, _):
    symbolic = inputs.replace("int64", "INT").translate({ord(digit): f"S{digit}" for digit in "0123456789"})
    assert (
        check(f"main ({symbolic.replace('INT', 'int64')}) => (y) {{ y = {node} }}", opset=23).verdict == "ok"
    )
