import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

ms.set_context(mode=ms.GRAPH_MODE)


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


@ms.jit
def model(x):
    y = x.sum(axis=0)
    return ops.softmax(y, axis=2)


model(ones(2, 8))
