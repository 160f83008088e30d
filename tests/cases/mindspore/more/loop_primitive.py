import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

ms.set_context(mode=ms.GRAPH_MODE)


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.mm = ops.MatMul()
        self.w = ms.Parameter(ones(8, 3))

    def construct(self, x):
        for _ in range(3):
            x = self.mm(x, self.w)
        return x


Net()(ones(4, 8))
