import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

ms.set_context(mode=ms.GRAPH_MODE)


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


@ms.jit
def model(x, w):
    flipped = x.T

    def inner(x):
        return x + flipped

    return inner(w)


model(ones(4, 8), ones(8, 3))
