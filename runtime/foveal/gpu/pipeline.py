"""Frames to detections on the GPU."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from foveal.detections import Detections
from foveal.errors import FovealError
from foveal.frames import Frame
from foveal.gpu.compiler import load_cubin
from foveal.gpu.driver import Device, Graph, Module, Stream
from foveal.gpu.records import SELECT_THREADS, THREADS
from foveal.gpu.upload import Staged, Uploader
from foveal.gpu.workspace import Workspace
from foveal.networks import DeviceNetwork
from foveal.thresholds import Thresholds

log = logging.getLogger("foveal")


class GpuPipeline:
    def __init__(self, network: DeviceNetwork, max_detections: int) -> None:
        self._network = network
        self.device = device = Device(network.gpu)
        with device:
            self.stream, self._early_stream = Stream(device), Stream(device)
            self._module = Module(device, load_cubin(device.architecture))
            self.workspace = Workspace(device, self.stream, network, max_detections)
        self._uploader, self._spare_uploader = (Uploader(device, network.spec.input) for _ in range(2))
        self._early: tuple[Sequence[Frame], list[Staged]] | None = None
        self._launchers: dict[int, Callable[[], None]] = {}

    def run(
        self, frames: Sequence[Frame], thresholds: Thresholds, upcoming: Sequence[Frame] = ()
    ) -> list[Detections]:
        batch, workspace = len(frames), self.workspace
        with self.device:
            try:
                workspace.describe(self._stage(frames), thresholds)
                launch = self._launchers.get(batch) or self._prepare(batch)
                launch()
                if upcoming:
                    self._stage_early(upcoming)
            finally:
                self.stream.wait()  # After an error too: the next call rewrites what is being read.
            needed = workspace.most_candidates(batch)
            while needed > workspace.key_capacity:
                workspace.reserve_keys(2 * needed)
                launch()
                self.stream.wait()
                needed = workspace.most_candidates(batch)
            return workspace.detections(batch)

    def _stage(self, frames: Sequence[Frame]) -> list[Staged]:
        early, self._early = self._early, None
        if early and early[0] is frames:
            self._uploader, self._spare_uploader = self._spare_uploader, self._uploader
            return early[1]
        return self._uploader.stage(frames, self.stream)

    def _stage_early(self, frames: Sequence[Frame]) -> None:
        with suppress(FovealError):  # A bad frame is reported on its own turn.
            self._early = frames, self._spare_uploader.stage(frames, self._early_stream)
        self._early_stream.wait()

    def steps(self, batch: int) -> dict[str, Callable[[], None]]:
        """What a launch enqueues, in order."""
        spec, workspace, stream = self._network.spec, self.workspace, self.stream

        def kernel(name: str, work_items: int, threads: int) -> Callable[[], None]:
            grid = (-(-work_items // threads), batch)
            arguments = (workspace.model.address, workspace.control.address)
            return partial(stream.launch, self._module.kernel(name), grid, threads, *arguments)

        return {
            "control": partial(workspace.send_control, batch, stream),
            "fit": kernel("fit", spec.input.width * spec.input.height, THREADS),
            "network": partial(self._network.enqueue, batch, workspace.addresses, stream.number),
            "decode": kernel("collect", spec.box_count, THREADS),
            "nms": kernel("select_best", 1, SELECT_THREADS),
        }

    def _prepare(self, batch: int) -> Callable[[], None]:
        launch: Callable[[], None] = partial(_run_all, list(self.steps(batch).values()))
        if self._network.capturable:
            launch()  # A network sets itself up on its first run, in ways that cannot be captured.
            self.stream.wait()
            graph = self._capture(launch) if self._network.capturable else None
            if graph:
                launch = partial(self.stream.replay, graph)
        self._launchers[batch] = launch
        return launch

    def _capture(self, launch: Callable[[], None]) -> Graph | None:
        try:
            return self.stream.capture(launch)
        except (FovealError, RuntimeError) as error:
            log.warning(
                "The network cannot run as a CUDA graph, so each frame costs more launches: %s", error
            )
            return None

    def close(self) -> None:
        with self.device:
            self._launchers.clear()
            self._network.close()
            del self.workspace, self._uploader, self._spare_uploader, self._early, self._module


def _run_all(steps: list[Callable[[], None]]) -> None:
    for step in steps:
        step()
