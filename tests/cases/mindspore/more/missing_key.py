import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

ms.set_context(mode=ms.GRAPH_MODE)


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


@ms.jit
def model(x, options):
    print("a, b) -> (\n# In file", x)
    return x * options["gain"]


model(ones(2, 8), {"scale": 2, "bias": ones(8)})
