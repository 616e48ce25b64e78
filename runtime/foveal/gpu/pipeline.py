"""Frames to detections on the GPU."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from time import perf_counter

from foveal.detections import Detections
from foveal.errors import FovealError
from foveal.frames import Frame
from foveal.gpu.compiler import load_cubin
from foveal.gpu.driver import Device, Event, Module, Stream
from foveal.gpu.records import SELECT_THREADS, THREADS
from foveal.gpu.upload import Staged, Uploader
from foveal.gpu.workspace import Workspace
from foveal.networks import DeviceNetwork
from foveal.thresholds import Thresholds

log = logging.getLogger("foveal")

Launch = Callable[[], None]


class GpuPipeline:
    def __init__(self, network: DeviceNetwork, max_detections: int) -> None:
        self._network = network
        self._device = device = Device(network.gpu)
        with device:
            self._stream, self._early_stream = Stream(device), Stream(device)
            self._module = Module(device, load_cubin(device.architecture))
            self._workspace = Workspace(device, self._stream, network, max_detections)
        self._uploader, self._spare_uploader = (Uploader(device, network.spec.input) for _ in range(2))
        self._early: tuple[Sequence[Frame], list[Staged]] | None = None
        self._launchers: dict[int, Launch] = {}
        self._step_launchers: dict[int, dict[str, Launch]] = {}

    def run(
        self, frames: Sequence[Frame], thresholds: Thresholds, upcoming: Sequence[Frame] = ()
    ) -> list[Detections]:
        batch, workspace = len(frames), self._workspace
        with self._device:
            try:
                workspace.describe(self._stage(frames), thresholds)
                launch = self._launchers.get(batch) or self._prepare(batch)
                launch()
                if upcoming:
                    self._stage_early(upcoming)
            finally:
                self._stream.wait()  # After an error too: the next call rewrites what is being read.
            needed = workspace.most_candidates(batch)
            while needed > workspace.key_capacity:
                workspace.reserve_keys(2 * needed)
                launch()
                self._stream.wait()
                needed = workspace.most_candidates(batch)
            return workspace.detections(batch)

    def _stage(self, frames: Sequence[Frame]) -> list[Staged]:
        early, self._early = self._early, None
        if early and early[0] is frames:
            self._uploader, self._spare_uploader = self._spare_uploader, self._uploader
            return early[1]
        return self._uploader.stage(frames, self._stream)

    def _stage_early(self, frames: Sequence[Frame]) -> None:
        with suppress(FovealError):  # A bad frame is reported on its own turn.
            self._early = frames, self._spare_uploader.stage(frames, self._early_stream)
        self._early_stream.wait()

    def profile(self, frames: Sequence[Frame], thresholds: Thresholds) -> dict[str, float]:
        """The upload by the host's clock, and each step, as a graph of its own, by the GPU's."""
        batch, stream = len(frames), self._stream
        self.run(frames, thresholds)
        with self._device:
            if batch not in self._step_launchers:
                self._step_launchers[batch] = {
                    name: self._as_graph(step) for name, step in self._steps(batch).items()
                }
            steps = self._step_launchers[batch]
            marks = [Event(self._device, timed=True) for _ in range(len(steps) + 1)]
            start = perf_counter()
            self._workspace.describe(self._stage(frames), thresholds)
            stream.wait()
            seconds = {"upload": perf_counter() - start}
            self._launchers[batch]()  # Keeps the GPU busy, or the marks would time the host's launches.
            marks[0].record(stream.number)
            for step, mark in zip(steps.values(), marks[1:], strict=True):
                step()
                mark.record(stream.number)
            stream.wait()
            for name, (before, after) in zip(steps, pairwise(marks), strict=True):
                seconds[name] = after.milliseconds_since(before) / 1000
            return seconds

    def _steps(self, batch: int) -> dict[str, Launch]:
        """What a launch enqueues, in order."""
        spec, workspace, stream = self._network.spec, self._workspace, self._stream

        def kernel(name: str, work_items: int, threads: int) -> Launch:
            grid = (-(-work_items // threads), batch)
            arguments = (workspace.model.address, workspace.control.address)
            return partial(stream.launch, self._module.kernel(name), grid, threads, *arguments)

        return {
            "settings": partial(workspace.send_control, batch, stream),
            "fit": kernel("fit", spec.input.width * spec.input.height, THREADS),
            "network": partial(self._network.enqueue, batch, workspace.addresses, stream.number),
            "decode": kernel("collect", spec.box_count, THREADS),
            "NMS": kernel("select_best", 1, SELECT_THREADS),
        }

    def _prepare(self, batch: int) -> Launch:
        launch = partial(_run_all, list(self._steps(batch).values()))
        if self._network.capturable:
            launch()  # A network sets itself up on its first run, in ways that cannot be captured.
            self._stream.wait()
        self._launchers[batch] = self._as_graph(launch)
        return self._launchers[batch]

    def _as_graph(self, launch: Launch) -> Launch:
        if not self._network.capturable:
            return launch
        try:
            return partial(self._stream.replay, self._stream.capture(launch))
        except (FovealError, RuntimeError) as error:
            log.warning("The network cannot run as a CUDA graph, so frames cost more launches: %s", error)
            return launch

    def close(self) -> None:
        with self._device:
            del self._launchers, self._step_launchers
            self._network.close()
            del self._workspace, self._uploader, self._spare_uploader, self._early, self._module


def _run_all(steps: list[Launch]) -> None:
    for step in steps:
        step()
