import pytest

from anftrace.shapes import operator_code


@pytest.mark.parametrize(
    ("family", "operators"),
    [
        ("matmul", "Gemm MatMul MatMulInteger linear bmm FULLY_CONNECTED BATCH_MATMUL dense"),
        ("conv", "Conv ConvTranspose conv2d conv_transpose1d convolution DEPTHWISE_CONV_2D TRANSPOSE_CONV"),
        ("concat", "Concat cat concatenate CONCATENATION"),
        ("norm", "BatchNormalization batch_norm layer_norm"),
        ("pool", "MaxPool max_pool2d AVERAGE_POOL_2D"),
        ("rnn", "LSTM GRU RNN"),
        ("softmax", "Softmax SOFTMAX"),
    ],
)
def test_like_operators_share_a_code(family, operators):
    assert set(map(operator_code, operators.split())) == {f"shape.{family}"}
