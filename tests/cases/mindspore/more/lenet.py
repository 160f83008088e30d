import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

ms.set_context(mode=ms.GRAPH_MODE)


def ones(*shape, dtype=np.float32):
    return Tensor(np.ones(shape, dtype))


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 6, 5, pad_mode="valid")
        self.relu = nn.ReLU()
        self.pool = nn.MaxPool2d(2, 2)
        self.flatten = nn.Flatten()
        self.fc = nn.Dense(400, 10)

    def construct(self, x):
        x = self.pool(self.relu(self.conv(x)))
        x = self.flatten(x)
        return self.fc(x)


Net()(ones(2, 1, 32, 32))
