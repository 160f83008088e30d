import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

ms.set_context(mode=ms.GRAPH_MODE)


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


def down(x, n):
    return down(x + 1, n + 1)


@ms.jit
def model(x):
    return down(x, 0)


model(ones(2))
