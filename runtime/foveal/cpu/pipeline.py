"""Frames to detections on the CPU."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from time import perf_counter
from typing import NamedTuple

import numpy as np

from foveal.arrays import Array, Floats
from foveal.cpu.postprocess import Postprocessor
from foveal.cpu.preprocess import fit_into
from foveal.detections import Detections
from foveal.frames import Frame
from foveal.geometry import Placement
from foveal.networks import HostNetwork
from foveal.thresholds import Thresholds


class _Inferred(NamedTuple):
    placements: list[Placement]
    outputs: Mapping[str, Array]
    seconds: dict[str, float]


class CpuPipeline:
    """Threads that share a run wait for each other at every layer. So where the next batch is known, two
    runs go side by side, on half of the cores each."""

    def __init__(self, network: HostNetwork, max_detections: int) -> None:
        self._network = network
        self._postprocess = Postprocessor(network.spec, max_detections)
        self._free_inputs: list[Floats] = []
        self._workers = ThreadPoolExecutor(2, "foveal-network")
        self._early: tuple[Sequence[Frame], Future[_Inferred]] | None = None

    @cached_property
    def _halved(self) -> HostNetwork | None:
        return self._network.halved()

    def run(
        self, frames: Sequence[Frame], thresholds: Thresholds, upcoming: Sequence[Frame] = ()
    ) -> list[Detections]:
        early, self._early, network = self._early, None, self._network
        if upcoming and self._halved:
            network = self._halved
            self._early = upcoming, self._workers.submit(self._infer, network, upcoming)
        inferred = early[1].result() if early and early[0] is frames else self._infer(network, frames)
        return self._select(inferred, thresholds)

    def profile(self, frames: Sequence[Frame], thresholds: Thresholds) -> dict[str, float]:
        inferred = self._infer(self._network, frames)
        start = perf_counter()
        self._select(inferred, thresholds)
        return inferred.seconds | {"decode and NMS": perf_counter() - start}

    def _infer(self, network: HostNetwork, frames: Sequence[Frame]) -> _Inferred:
        start, target = perf_counter(), network.spec.input
        try:
            inputs = self._free_inputs.pop()
        except IndexError:
            inputs = np.empty((network.max_batch, 3, target.height, target.width), np.float32)
        placements = [fit_into(image, frame, target) for image, frame in zip(inputs, frames, strict=False)]
        fitted = perf_counter()
        outputs = network(inputs[: len(frames)])
        self._free_inputs.append(inputs)
        return _Inferred(placements, outputs, {"fit": fitted - start, "network": perf_counter() - fitted})

    def _select(self, inferred: _Inferred, thresholds: Thresholds) -> list[Detections]:
        return [
            self._postprocess(
                {name: tensor[index] for name, tensor in inferred.outputs.items()}, placement, thresholds
            )
            for index, placement in enumerate(inferred.placements)
        ]

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)
        self._halved = self._early = None
        del self._network, self._free_inputs
