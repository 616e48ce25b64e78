"""Frames to detections on the CPU."""

from collections.abc import Sequence
from time import perf_counter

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
        return self._run(frames, thresholds)[0]

    def profile(self, frames: Sequence[Frame], thresholds: Thresholds) -> dict[str, float]:
        return self._run(frames, thresholds)[1]

    def _run(
        self, frames: Sequence[Frame], thresholds: Thresholds
    ) -> tuple[list[Detections], dict[str, float]]:
        start = perf_counter()
        images, target = self._images[: len(frames)], self._network.spec.input
        placements = [fit_into(image, frame, target) for image, frame in zip(images, frames, strict=True)]
        fitted = perf_counter()
        outputs = self._network(images)
        inferred = perf_counter()
        found = [
            self._postprocess(
                {name: tensor[index] for name, tensor in outputs.items()}, placement, thresholds
            )
            for index, placement in enumerate(placements)
        ]
        seconds = {
            "fit": fitted - start,
            "network": inferred - fitted,
            "decode and NMS": perf_counter() - inferred,
        }
        return found, seconds

    def close(self) -> None:
        del self._network, self._images
