"""A small model that is laid out as YOLOv5's repository saves one."""

import torch
from models import common
from torch import nn


class Detect(nn.Module):
    spread = 2
    values = 8

    def __init__(self, widths):
        super().__init__()
        self.nc, self.stride = 3, torch.tensor([8.0, 16.0])
        self.register_buffer("anchors", torch.tensor([[[1.0, 2.0], [2.5, 1.5]], [[2.0, 3.0], [4.0, 2.5]]]))
        self.m = nn.ModuleList(nn.Conv2d(width, 2 * self.values, 1) for width in widths)

    def forward(self, features):
        rows = []
        for conv, feature, anchors, stride in zip(self.m, features, self.anchors, self.stride, strict=True):
            for values, anchor in zip(
                conv(feature).sigmoid().split(self.values, 1), anchors * stride, strict=True
            ):
                x, y, width, height, *scores = values[:, :8].unbind(1)
                x = (torch.arange(x.shape[2]) + 0.5 + (x - 0.5) * self.spread) * stride
                y = (torch.arange(y.shape[1])[:, None] + 0.5 + (y - 0.5) * self.spread) * stride
                sizes = 4 * width * width * anchor[0], 4 * height * height * anchor[1]
                rows.append(torch.stack([x, y, *sizes, *scores], -1).flatten(1, 2))
        return torch.cat(rows, 1), features


class Segment(Detect):
    pass


class Oriented(Detect):
    """Each anchor has an angle after its classes."""

    values = 9


class Model(nn.Module):
    def __init__(self, gated=False, head=Detect):
        super().__init__()
        layers = [
            (-1, common.Focus(8)),
            (-1, common.Conv(8, 16, 3, 2)),
            (-1, common.BottleneckCSP(16)),
            (-1, common.Conv(16, 16, 3, 2)),
            (-1, common.C3(16, 16)),
            (-1, common.Conv(16, 24, 3, 2)),
            (-1, common.SPP(24)),
            (-1, common.SPPF(24)),
            (-1, common.Gate() if gated else nn.Identity()),
            (-1, nn.Upsample(scale_factor=2)),
            ([-1, 4], common.Concat()),
            (-1, common.C3(40, 16, add=False)),
            ([11, 8], head([16, 24])),
        ]
        for sources, layer in layers:
            layer.f = sources
        self.model = nn.Sequential(*(layer for _, layer in layers))
        self.names = ["cat", "dog", "bird"]

    def forward(self, x):
        seen = []
        for layer in self.model:
            x = layer(x if layer.f == -1 else [seen[index] for index in layer.f])
            seen.append(x)
        return x
