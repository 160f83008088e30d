"""The conditions that are stated for random image models, against PyTorch on real tensors."""

import itertools
import random

import pytest
import torch
from expectations import is_accepted, really_runs
from torch import nn
from torch.nn import functional

from anftrace.engines import torch as engine


class Step(nn.Module):
    def __init__(self, text, function):
        super().__init__()
        self.text, self.function = text, function

    def forward(self, x):
        return self.function(x)

    def extra_repr(self):
        return self.text


class Skip(nn.Module):
    def __init__(self, inner, join):
        super().__init__()
        self.inner, self.join = inner, join

    def forward(self, x):
        y = self.inner(x)
        return x + y if self.join == "add" else torch.cat([x, y], 1)[:, 1:3]

    def extra_repr(self):
        return self.join


def convolution(rng):
    kernel, stride, padding, dilation = (
        rng.randint(1, 4),
        rng.randint(1, 3),
        rng.randint(0, 2),
        rng.randint(1, 2),
    )
    kind = rng.choice([nn.Conv2d, nn.Conv2d, nn.ConvTranspose2d])
    return kind(2, 2, kernel, stride, padding, dilation=dilation)


def pooling(rng):
    kernel = rng.randint(2, 4)
    kind = rng.choice([nn.MaxPool2d, nn.AvgPool2d])
    return kind(kernel, rng.randint(1, 3), rng.randint(0, kernel // 2), ceil_mode=rng.random() < 0.4)


def resizing(rng):
    if rng.random() < 0.2:
        return rng.choice([nn.Upsample(size=(6, 4)), nn.AdaptiveAvgPool2d((None, 4))])
    return nn.Upsample(scale_factor=rng.choice([0.5, 1.5, 2, 3]), mode=rng.choice(["nearest", "bilinear"]))


def padding(rng):
    mode = rng.choice(["constant", "reflect", "replicate", "circular"])
    pads = [rng.randint(-2 if mode == "constant" else 0, 3) for _ in range(4)]
    return Step(f"pad {pads} {mode}", lambda x: functional.pad(x, pads, mode))


def slicing(rng):
    rows, columns = (
        slice(rng.choice([None, 1, 3, -5]), rng.choice([None, -1, -2, 6]), rng.choice([1, 1, 2]))
        for _ in "hw"
    )
    return Step(f"{rows}, {columns}", lambda x: x[:, :, rows, columns])


def reshaping(rng):
    n = rng.randint(2, 3)

    def windows(x):
        batch, channels, height, width = x.shape
        return x.reshape(batch, channels, height // n, n, width).mean(3)

    def folded(x):
        return x.reshape(x.size(0), 2, x.size(2), -1, n).sum(-1)

    return rng.choice(
        [Step(f"windows {n}", windows), Step(f"folded {n}", folded), Step("turn", lambda x: x.mT)]
    )


def skip(rng):
    n = rng.randint(2, 3)
    down = rng.choice([nn.MaxPool2d(n), nn.AvgPool2d(n, ceil_mode=True), nn.Conv2d(2, 2, 3, n, 1)])
    up = rng.choice([nn.Upsample(scale_factor=n), nn.ConvTranspose2d(2, 2, n, n)])
    middle = [rng.choice([skip, skip, slicing, padding])(rng)] if rng.random() < 0.3 else []
    return Skip(nn.Sequential(down, *middle, up), rng.choice(["add", "cat"]))


def random_stack(seed):
    rng = random.Random(seed)
    kinds = [convolution, pooling, resizing, padding, slicing, reshaping, skip]
    return nn.Sequential(*(rng.choice(kinds)(rng) for _ in range(rng.randint(2, 4)))).eval()


@pytest.mark.parametrize("seed", [*range(10), 43, 74, 140])
def test_the_conditions_agree_with_pytorch_on_a_grid(seed):
    model = random_stack(seed)
    report = engine.check(model, ["[B,2,H,W]"])
    assert report.accepts.complete, model
    for height, width in itertools.product([*range(1, 19), 24, 36], [1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 18, 36]):
        is_stated = is_accepted(report, B=2, H=height, W=width)
        assert is_stated == really_runs(model, torch.zeros(2, 2, height, width)), (model, height, width)
