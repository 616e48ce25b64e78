"""The network of a YOLO that is saved as a list of layers, as Ultralytics and YOLOv5 save theirs."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor, nn

from foveal.errors import FovealError


class YoloNetwork(nn.Module):
    """Runs every layer but the head, then the head's `branches`, each a module for each level."""

    def __init__(self, layers: Any, branches: Sequence[Iterable[nn.Module]]) -> None:
        super().__init__()
        *body, head = layers
        first = next(layer for layer in layers.modules() if isinstance(layer, nn.Conv2d))
        if first.in_channels not in (3, 12):  # Focus folds 2x2 pixels into channels.
            raise FovealError(f"The model takes {first.in_channels} channels, and Foveal feeds it three.")
        self.model = nn.ModuleList(body)
        self.head = nn.ModuleList(nn.ModuleList(level) for level in zip(*branches, strict=True))
        self._head_sources: list[int] = head.f

    def features(self, images: Tensor) -> list[Tensor]:
        """What the head reads. A layer's `f` is the index of its input, or a list of those."""
        layers: list[Any] = list(self.model)
        sources = [[layer.f] if isinstance(layer.f, int) else layer.f for layer in layers]
        sources.append(self._head_sources)
        read_later = {
            source if source >= 0 else index + source
            for index, group in enumerate(sources)
            for source in group
            if source != -1
        }
        results: list[Any] = []
        latest = images
        for index, (layer, group) in enumerate(zip(layers, sources, strict=False)):
            inputs = [latest if source == -1 else results[source] for source in group]
            latest = layer(inputs[0] if isinstance(layer.f, int) else inputs)
            results.append(latest if index in read_later else None)
        return [latest if source == -1 else results[source] for source in self._head_sources]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        levels: Any = zip(self.head, self.features(images), strict=True)
        return tuple(branch(feature) for branches, feature in levels for branch in branches)
