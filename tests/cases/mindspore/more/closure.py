import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

ms.set_context(mode=ms.GRAPH_MODE)


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


@ms.jit
def model(x, w):
    flipped = w.transpose(1, 0)

    def project(v):
        return v @ flipped

    return project(x * 2)


model(ones(4, 8), ones(8, 3))
