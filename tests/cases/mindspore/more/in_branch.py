import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

ms.set_context(mode=ms.GRAPH_MODE)


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


@ms.jit
def model(x, y):
    h = ops.concat((x, x), 1)
    if x.sum() > 0:
        z = h + y
    else:
        z = y
    return z


model(ones(2, 8), ones(2, 8))
