import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

ms.set_context(mode=ms.GRAPH_MODE)


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


@ms.jit
def model(x, y):
    h = x.T
    if x.sum() > 0:
        h = h * 2
    return h - y


model(ones(2, 8), ones(2, 8))
