"""Layers with the names and attributes that YOLOv5's repository saves, and one that only this fork has."""

import torch
from torch import nn
from torch.nn import functional


class Conv(nn.Module):
    def __init__(self, before, after, size=1, stride=1):
        super().__init__()
        self.conv = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
        self.bn = nn.BatchNorm2d(after, eps=1e-3)
        self.act = nn.SiLU()

    def forward(self, x):
        for part in self.children():
            x = part(x)
        return x


class Focus(nn.Module):
    def __init__(self, after):
        super().__init__()
        self.conv = Conv(12, after, 3)

    def forward(self, x):
        phases = functional.pixel_unshuffle(x, 2).unflatten(1, (3, 2, 2))
        return self.conv(phases.permute(0, 3, 2, 1, 4, 5).flatten(1, 3))


class Bottleneck(nn.Module):
    def __init__(self, width, add):
        super().__init__()
        self.cv1, self.cv2, self.add = Conv(width, width), Conv(width, width, 3), add

    def forward(self, x):
        return self.cv2(self.cv1(x)) + float(self.add) * x


class C3(nn.Module):
    def __init__(self, before, after, add=True):
        super().__init__()
        self.cv1, self.cv2, self.cv3 = Conv(before, 8), Conv(before, 8), Conv(16, after)
        self.m = nn.Sequential(Bottleneck(8, add))

    def forward(self, x):
        return self.cv3(torch.cat([self.m(self.cv1(x)), self.cv2(x)], 1))


class BottleneckCSP(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.cv1, self.cv4 = Conv(width, 8), Conv(16, width)
        self.cv2, self.cv3 = nn.Conv2d(width, 8, 1, bias=False), nn.Conv2d(8, 8, 1, bias=False)
        self.bn, self.act = nn.BatchNorm2d(16), nn.LeakyReLU(0.1)
        self.m = nn.Sequential(Bottleneck(8, True))

    def forward(self, x):
        both = torch.cat([self.cv3(self.m(self.cv1(x))), self.cv2(x)], 1)
        return self.cv4(self.act(self.bn(both)))


class SPP(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.cv1, self.cv2 = Conv(width, 8), Conv(32, width)
        self.m = nn.ModuleList(nn.MaxPool2d(size, 1, size // 2) for size in (3, 5, 7))

    def forward(self, x):
        x = self.cv1(x)
        return self.cv2(torch.cat([functional.max_pool2d(x, size, 1, size // 2) for size in (1, 3, 5, 7)], 1))


class SPPF(SPP):
    def __init__(self, width):
        super().__init__(width)
        self.m = nn.MaxPool2d(3, 1, 1)


class Concat(nn.Module):
    def __init__(self):
        super().__init__()
        self.d = 1

    def forward(self, parts):
        return torch.cat(parts, 1)


class Gate(nn.Module):
    def forward(self, x):
        return x * x.mean((2, 3), keepdim=True).sigmoid()
