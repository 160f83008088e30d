import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

ms.set_context(mode=ms.GRAPH_MODE)


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.w = ms.Parameter(ones(5, 3), name="w")

    def construct(self, x):
        return ops.matmul(x.T, self.w).sum()


net = Net()


@ms.jit
def step(x):
    return ms.grad(net)(x)


step(ones(4, 5))
