import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

ms.set_context(mode=ms.GRAPH_MODE)


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


def blend(left, right, weight=0.5):
    return left * weight + right


@ms.jit
def model(x, y):
    z = y[:, :3]
    return blend(right=z, left=x)


model(ones(4, 8), ones(4, 8))
