import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

ms.set_context(mode=ms.GRAPH_MODE)


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


def even(x, w, n):
    if n == 0:
        return x @ w
    return odd(ops.tile(x, (1, 2)), w, n - 1)


def odd(x, w, n):
    return even(x, w, n - 1)


@ms.jit
def model(x, w):
    return even(x, w, 4)


model(ones(2, 3), ones(3, 4))
