import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

ms.set_context(mode=ms.GRAPH_MODE)


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


@ms.jit
def model(x, y):
    z = x
    for i in range(3):
        z = x + y
        if i == 1:
            x = x.T
    return z


model(ones(2, 3), ones(2, 3))
