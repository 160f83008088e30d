"""A training script with a mistake: its images are 32 pixels wide, and its last layer was made for 28."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)
        self.head = nn.Linear(4 * 13 * 13, 10)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.conv(x), 2)
        return self.head(x.flatten(1))


if __name__ == "__main__":
    net = Net()
    images, labels = torch.rand(8, 3, 32, 32), torch.randint(10, (8,))
    nn.functional.cross_entropy(net(images), labels).backward()
