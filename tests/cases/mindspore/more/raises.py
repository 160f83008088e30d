import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

ms.set_context(mode=ms.GRAPH_MODE)


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


class Net(nn.Cell):
    def construct(self, x):
        if x.ndim != 3:
            raise ValueError(f"expected 3 axes, got {x.ndim}")
        return x


Net()(ones(2, 8))
