"""What the layers of stock YOLOv5 models compute. A checkpoint supplies their parts."""

from typing import Any

import torch
from torch import Tensor, nn


class Layer(nn.Module):
    """Its parts have whatever type the checkpoint gives them."""

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name)


class Conv(Layer):
    def forward(self, values: Tensor) -> Any:
        values = self.conv(values)
        return self.act(self.bn(values) if hasattr(self, "bn") else values)

    forward_fuse = forward


class Focus(Layer):
    def forward(self, values: Tensor) -> Any:
        phases = [values[..., row::2, column::2] for column in (0, 1) for row in (0, 1)]
        return self.conv(torch.cat(phases, 1))


class Bottleneck(Layer):
    def forward(self, values: Tensor) -> Any:
        change = self.cv2(self.cv1(values))
        return values + change if self.add else change


class BottleneckCsp(Layer):
    def forward(self, values: Tensor) -> Any:
        deep, shallow = self.cv3(self.m(self.cv1(values))), self.cv2(values)
        return self.cv4(self.act(self.bn(torch.cat([deep, shallow], 1))))


class C3(Layer):
    def forward(self, values: Tensor) -> Any:
        deep, shallow = self.m(self.cv1(values)), self.cv2(values)
        return self.cv3(torch.cat([deep, shallow], 1))


class ParallelPools(Layer):
    def forward(self, values: Tensor) -> Any:
        narrow = self.cv1(values)
        return self.cv2(torch.cat([narrow, *(pool(narrow) for pool in self.m)], 1))


class ChainedPools(Layer):
    def forward(self, values: Tensor) -> Any:
        pooled = [self.cv1(values)]
        for _ in range(3):
            pooled.append(self.m(pooled[-1]))
        return self.cv2(torch.cat(pooled, 1))


class Concat(Layer):
    def forward(self, parts: list[Tensor]) -> Tensor:
        return torch.cat(parts, self.d)


class Holder(Layer):
    """The model and its head: only their parts are used."""


STOCK_LAYERS: dict[str, type] = {
    "models.yolo.Model": Holder,
    "models.yolo.DetectionModel": Holder,
    "models.yolo.Detect": Holder,
    "models.common.Conv": Conv,
    "models.common.DWConv": Conv,
    "models.common.Focus": Focus,
    "models.common.Bottleneck": Bottleneck,
    "models.common.BottleneckCSP": BottleneckCsp,
    "models.common.C3": C3,
    "models.common.SPP": ParallelPools,
    "models.common.SPPF": ChainedPools,
    "models.common.Concat": Concat,
}
