"""A small U-Net. It joins its skip connections only if height and width divide by 4.

Run this file to export it again as unet.onnx.
"""

import torch
from torch import nn


class Down(nn.Module):
    def __init__(self, channels, width):
        super().__init__()
        self.pool = nn.MaxPool2d(2)
        self.conv = nn.Conv2d(channels, width, 3, padding=1)

    def forward(self, x):
        x = self.pool(x)
        return self.conv(x).relu()


class Up(nn.Module):
    def __init__(self, channels, width):
        super().__init__()
        self.grow = nn.ConvTranspose2d(channels, width, 2, stride=2)
        self.conv = nn.Conv2d(2 * width, width, 3, padding=1)

    def forward(self, x, skip):
        x = torch.cat([self.grow(x), skip], dim=1)
        return self.conv(x).relu()


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3, padding=1)
        self.down1, self.down2 = Down(4, 8), Down(8, 16)
        self.up2, self.up1 = Up(16, 8), Up(8, 4)
        self.head = nn.Conv2d(4, 1, 1)

    def forward(self, x):
        full = self.stem(x).relu()
        half = self.down1(full)
        quarter = self.down2(half)
        x = self.up2(quarter, half)
        x = self.up1(x, full)
        return self.head(x)


def export():
    import re
    from pathlib import Path

    import onnx

    torch.manual_seed(0)
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    program = torch.onnx.export(UNet().eval(), (torch.zeros(2, 3, 64, 64),), dynamic_shapes=axes)
    model, folder = program.model_proto, Path(__file__).resolve().parent
    # The exporter records absolute paths, which mean nothing on another machine.
    for node in model.graph.node:
        for entry in node.metadata_props:
            entry.value = re.sub(r'File "[^"]*?(?=site-packages)', 'File "', entry.value)
            entry.value = entry.value.replace(str(folder), folder.name)
    onnx.save(model, folder / "unet.onnx")


if __name__ == "__main__":
    export()
