"""The runtime's front door."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, Protocol, TypedDict

from typing_extensions import Self, Unpack

from foveal.detections import Detections
from foveal.errors import FovealError
from foveal.files import StrPath
from foveal.frames import Frame, as_frame
from foveal.networks import DeviceNetwork, HostNetwork
from foveal.networks.choice import Backend, open_network
from foveal.thresholds import MAX_CANDIDATES, Thresholds


class Overrides(TypedDict, total=False):
    confidence: float
    iou: float
    multi_label: bool
    agnostic: bool
    objectness: float


class Pipeline(Protocol):
    def run(
        self, frames: Sequence[Frame], thresholds: Thresholds, upcoming: Sequence[Frame] = ()
    ) -> list[Detections]:
        """Detect in one batch. `upcoming` is likely the next call's `frames`, and may be fetched early."""

    def profile(self, frames: Sequence[Frame], thresholds: Thresholds) -> dict[str, float]: ...

    def close(self) -> None: ...


class Detector:
    """Finds objects in frames, with an engine, an ONNX file or a network object.

    A frame is a `Frame`, or an H x W x 3 uint8 BGR array in host or GPU memory. `iou`, `multi_label` and
    `max_detections` default to the model family's own. The five thresholds are attributes that may be
    set at any time, and keywords that hold for one call. Calls from several threads take turns.
    """

    def __init__(
        self,
        model: StrPath | HostNetwork | DeviceNetwork,
        *,
        confidence: float = 0.25,
        iou: float | None = None,
        multi_label: bool | None = None,
        agnostic: bool = False,
        objectness: float = 0.0,
        max_detections: int | None = None,
        backend: Backend = "auto",
        gpu: int = 0,
    ) -> None:
        # Refuse bad settings before loading, which may build an engine for minutes.
        Thresholds(confidence, iou or 0, bool(multi_label), agnostic, objectness)
        if max_detections is not None and max_detections not in range(1, MAX_CANDIDATES + 1):
            raise FovealError(f"max_detections must be from 1 to {MAX_CANDIDATES}, not {max_detections!r}.")
        if isinstance(model, HostNetwork | DeviceNetwork):
            network = model
        else:
            network = open_network(Path(model), backend, gpu)
        self.spec = network.spec
        self.max_batch = network.max_batch
        self.description = network.description
        self.gpu = network.gpu if isinstance(network, DeviceNetwork) else None
        self.on_gpu = self.gpu is not None
        selection = self.spec.selection
        self.confidence = confidence
        self.iou = selection.iou if iou is None else iou
        self.multi_label = selection.multi_label if multi_label is None else multi_label
        self.agnostic = agnostic
        self.objectness = objectness
        self._max_detections = min(int(max_detections or selection.max_detections), MAX_CANDIDATES)
        self._lock = threading.Lock()
        self._pipeline: Pipeline | None = _pipeline_for(network, self._max_detections)

    @property
    def max_detections(self) -> int:
        return self._max_detections

    def __call__(self, frame: Any, **overrides: Unpack[Overrides]) -> Detections:
        return self._run([as_frame(frame)], overrides)[0]

    def batch(self, frames: Iterable[Any], **overrides: Unpack[Overrides]) -> list[Detections]:
        """Detect in any number of frames, of any mix of sizes and formats, `max_batch` at a time."""
        return next(self.stream([frames], **overrides))

    def stream(
        self, batches: Iterable[Iterable[Any]], **overrides: Unpack[Overrides]
    ) -> Iterator[list[Detections]]:
        """Like `batch` for each item, but each batch is started while the one before it runs.

        It reads one batch ahead, so each frame needs pixels of its own, and a live camera should not use it.
        """
        found: list[Detections] = []
        for (frames, ends_batch), (upcoming, _) in pairwise(chain(self._pieces(batches), [([], True)])):
            if frames:
                found += self._run(frames, overrides, upcoming)
            if ends_batch:
                yield found
                found = []

    def _pieces(self, batches: Iterable[Iterable[Any]]) -> Iterator[tuple[list[Frame], bool]]:
        for batch in batches:
            frames = [as_frame(frame) for frame in batch]
            for start in range(0, len(frames) or 1, self.max_batch):
                yield frames[start : start + self.max_batch], start + self.max_batch >= len(frames)

    def profile(self, frames: Iterable[Any]) -> dict[str, float]:
        """The seconds that each stage takes for one batch, of up to `max_batch` frames."""
        batch = [as_frame(frame) for frame in frames]
        if not 0 < len(batch) <= self.max_batch:
            raise FovealError(f"Profile a batch of 1 to {self.max_batch} frames, not {len(batch)}.")
        with self._lock:
            return self._open_pipeline().profile(batch, self._thresholds({}))

    def _run(
        self, frames: list[Frame], overrides: Overrides, upcoming: Sequence[Frame] = ()
    ) -> list[Detections]:
        with self._lock:
            return self._open_pipeline().run(frames, self._thresholds(overrides), upcoming)

    def _thresholds(self, overrides: Overrides) -> Thresholds:
        standing = Thresholds(self.confidence, self.iou, self.multi_label, self.agnostic, self.objectness)
        return replace(standing, **overrides) if overrides else standing

    def _open_pipeline(self) -> Pipeline:
        if self._pipeline is None:
            raise FovealError("This detector is closed.")
        return self._pipeline

    def close(self) -> None:
        with self._lock:
            pipeline, self._pipeline = self._pipeline, None
            if pipeline:
                pipeline.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _pipeline_for(network: HostNetwork | DeviceNetwork, max_detections: int) -> Pipeline:
    if isinstance(network, DeviceNetwork):
        from foveal.gpu.pipeline import GpuPipeline

        return GpuPipeline(network, max_detections)
    from foveal.cpu.pipeline import CpuPipeline

    return CpuPipeline(network, max_detections)
