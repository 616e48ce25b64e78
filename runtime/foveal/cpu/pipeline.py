"""Frames to detections on the CPU."""

from collections.abc import Sequence

import numpy as np

from foveal.cpu.postprocess import Postprocessor
from foveal.cpu.preprocess import fit_into
from foveal.detections import Detections
from foveal.frames import Frame
from foveal.networks import HostNetwork
from foveal.thresholds import Thresholds


class CpuPipeline:
    def __init__(self, network: HostNetwork, max_detections: int) -> None:
        self._network = network
        self._postprocess = Postprocessor(network.spec, max_detections)
        target = network.spec.input
        self._images = np.empty((network.max_batch, 3, target.height, target.width), np.float32)

    def run(
        self, frames: Sequence[Frame], thresholds: Thresholds, upcoming: Sequence[Frame] = ()
    ) -> list[Detections]:
        images = self._images[: len(frames)]
        placements = [
            fit_into(image, frame, self._network.spec.input)
            for image, frame in zip(images, frames, strict=True)
        ]
        outputs = self._network(images)
        return [
            self._postprocess(
                {name: tensor[index] for name, tensor in outputs.items()}, placement, thresholds
            )
            for index, placement in enumerate(placements)
        ]

    def close(self) -> None:
        del self._network, self._images
