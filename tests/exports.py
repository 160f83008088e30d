"""Small models that PyTorch really exports, each with inputs that it takes."""

import functools
import io
import warnings

import numpy as np
import onnx
import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 4, 3, stride=2),
            nn.GroupNorm(2, 4),
            nn.PReLU(4),
            nn.AvgPool2d(2),
            nn.Upsample(scale_factor=2),
        )
        self.head = nn.Linear(4 * 8 * 8, 5)

    def forward(self, x):
        maps = nn.functional.pad(self.features(x), (1, 1, 1, 1))
        return self.head(maps.view(maps.size(0), -1))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(9, 8), nn.Parameter(torch.zeros(1, 7, 8))
        self.qkv, self.norm = nn.Linear(8, 24), nn.LayerNorm(8)

    def forward(self, ids, mask):
        batch, length = ids.shape
        x = self.words(ids) + self.places[:, :length]
        q, k, v = (part.reshape(batch, length, 2, 4).transpose(1, 2) for part in self.qkv(x).split(8, -1))
        scores = torch.einsum("bhqd,bhkd->bhqk", q, k) + mask[:, None, None, :].expand(batch, 1, length, -1)
        mixed = (scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, length, -1)
        return self.norm(x + mixed).mean(-1)


@functools.cache
def exports():
    """Name, model and inputs, from both exporters, with the axes that may vary left open."""
    found = []
    for net, arrays, dynamic in (
        (Classifier(), {"x": np.zeros((2, 3, 14, 14), "f")}, [0]),
        (Encoder(), {"ids": np.zeros((2, 5), "i8"), "mask": np.zeros((2, 5), "f")}, [0, 1]),
    ):
        example = tuple(map(torch.from_numpy, arrays.values()))
        file = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            axes = {name: {axis: f"size{axis}" for axis in dynamic} for name in arrays}
            torch.onnx.export(
                net.eval(), example, file, input_names=list(arrays), dynamic_axes=axes, dynamo=False
            )
            shapes = [dict.fromkeys(dynamic, torch.export.Dim.AUTO) for _ in arrays]
            program = torch.onnx.export(net, example, dynamic_shapes=shapes, verbose=False)
        name = type(net).__name__
        found += [(f"{name}-script", onnx.load_from_string(file.getvalue()), arrays)]
        found += [(f"{name}-dynamo", program.model_proto, arrays)]
    return found
