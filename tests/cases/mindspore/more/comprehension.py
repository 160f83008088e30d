import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

ms.set_context(mode=ms.GRAPH_MODE)


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


@ms.jit
def model(x, y):
    parts = [t * y for t in (x, x.T)]
    return parts


model(ones(2, 3), ones(2, 3))
