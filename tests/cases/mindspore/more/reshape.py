import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

ms.set_context(mode=ms.GRAPH_MODE)


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


@ms.jit
def model(x):
    b, c, h, w = x.shape
    y = x.transpose(0, 2, 3, 1)
    return y.reshape(b, h * w, 4)


model(ones(2, 3, 5, 7))
