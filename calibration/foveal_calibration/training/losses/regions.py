"""Crowds and objects that are mostly cut off, in which a detection is neither right nor wrong."""

import torch
from torch import Tensor


def in_regions(boxes: Tensor, regions: Tensor) -> Tensor:
    """Which of N x 4 corners lie over half inside one of M x 4 `regions`."""
    low = torch.maximum(boxes[:, None, :2], regions[:, :2])
    high = torch.minimum(boxes[:, None, 2:], regions[:, 2:])
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1, keepdim=True)
    return ((high - low).clamp_min(0).prod(2) > areas / 2).any(1)
