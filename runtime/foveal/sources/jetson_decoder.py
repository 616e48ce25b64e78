"""A Jetson's video decoder. FFmpeg still reads the stream, so no password reaches a command line."""

import heapq
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from itertools import groupby
from typing import Any

from foveal.errors import FovealError
from foveal.frames import Frame
from foveal.sources import gdp, jetson
from foveal.sources.access_units import AccessUnit, access_units, parameter_sets
from foveal.sources.av_frames import Orientation
from foveal.sources.base import Arrival, Decoded, SourceOptions
from foveal.sources.clocks import USUAL_RATE
from foveal.sources.gstreamer import Pipeline, has_property
from foveal.sources.scaling import Scaling, Size

# The first is an Orin's. The second is the same setting where the decoder is built on NVDEC's own library.
LOW_LATENCY = ("disable-dpb", "low-latency-mode")
_NAMES = {"h264": "h264", "hevc": "h265"}


class JetsonDecoder:
    """`count_drop` is called for each frame that is decoded and not given."""

    def __init__(
        self,
        stream: Any,
        orientation: Orientation,
        pixel_aspect: float,
        live: bool,
        options: SourceOptions,
        count_drop: Callable[[], None],
    ) -> None:
        self._stream = stream
        self._codec = _NAMES[stream.codec_context.codec.canonical_name]
        self._orientation = orientation
        self._aspect = orientation.upright_aspect(pixel_aspect)
        self._live = live
        self._options = options
        self._count_drop = count_drop
        self._low_latency = next((name for name in LOW_LATENCY if has_property(jetson.DECODER, name)), None)

    def decode(self, packets: Iterator[tuple[Any, Arrival | None]], size: Size) -> Iterator[Decoded]:
        """A pipeline's settings are fixed, so a key frame that needs others starts a new one."""
        for (scaling, at_once), units in groupby(access_units(self._stream, packets, size), self._settings):
            if not (yield from self._run(units, scaling, at_once)):
                return

    def _settings(self, unit: AccessUnit) -> tuple[Scaling | None, bool]:
        """How to scale, and whether the decoder may give each frame as soon as it is decoded."""
        scaling = Scaling.plan(self._turned(unit.size), self._options.scale_for, self._aspect)
        return scaling, bool(self._live and self._low_latency and not unit.reorders)

    def _turned(self, size: Size) -> Size:
        return (size[1], size[0]) if self._orientation.transpose else size

    def _run(
        self, units: Iterator[AccessUnit], scaling: Scaling | None, at_once: bool
    ) -> Generator[Decoded, None, bool]:
        """Returns whether the pipeline took every unit."""
        decoder = f"{jetson.DECODER} {self._low_latency}=true" if at_once else jetson.DECODER
        to_host = jetson.to_host(self._turned(scaling.scaled) if scaling else None)
        elements = f"fdsrc blocksize=65536 ! gdpdepay ! {self._codec}parse ! {decoder} ! {to_host}"
        timeout = self._options.timeout
        pipeline = Pipeline(elements.split(), timeout if self._live else None, gpu=self._options.gpu)
        pending = _CameraFrames(at_once) if self._live else _FileFrames()
        fed = threading.Event()
        failures: list[Exception] = []

        def feed() -> None:
            headers = parameter_sets(self._stream)
            try:
                with suppress(BrokenPipeError, ValueError), pipeline.input as sink:  # The child has ended.
                    # In a bare stream, the parser learns that a frame has ended only from those after it.
                    sink.write(gdp.opening(f"video/x-{self._codec},stream-format=byte-stream,alignment=au"))
                    for unit in units:
                        sink.write(gdp.buffer(headers + unit.content, pending.add(unit)))
                        sink.flush()
                        headers = b""
                    fed.set()
            except Exception as error:
                failures.append(error)

        feeder = threading.Thread(target=feed, name="foveal-jetson", daemon=True)
        feeder.start()
        try:
            with closing(pipeline):
                for frame, mark, _ in pipeline:
                    stamp, arrival, hidden = pending.take(mark)
                    if not hidden:
                        yield Decoded(self._upright(frame, scaling), stamp, arrival, scaling and scaling.full)
                    elif self._live:
                        self._count_drop()
        except FovealError as error:
            raise FovealError(f"{error} To do without {jetson.DECODER}, pass --decoder software.") from None
        finally:
            feeder.join(timeout)
        if failures:
            raise failures[0]
        return fed.is_set()

    def _upright(self, frame: Frame, scaling: Scaling | None) -> Frame:
        upright = self._orientation.nv12(*frame.planes, pixel_aspect=self._aspect)  # type: ignore[arg-type]
        if scaling:
            scaling.keep_shape(upright, self._aspect)
        return upright


_Details = tuple[int | None, Arrival | None, bool]  # A frame's timestamp, arrival, and whether to hide it.


class _FileFrames:
    """The frames inside the decoder. They come out in the order of their timestamps."""

    def __init__(self) -> None:
        self._stamps: list[tuple[int, int, bool]] = []
        self._part, self._last_key = 0, float("-inf")

    def add(self, unit: AccessUnit) -> float | None:
        packet = unit.packet
        if packet.pts is not None:
            if packet.is_keyframe:  # Timestamps start again where recordings were joined.
                self._part += packet.pts <= self._last_key
                self._last_key = packet.pts
            heapq.heappush(self._stamps, (self._part, packet.pts, packet.is_discard))
        return None

    def take(self, _mark: float | None) -> _Details:
        """An edit list hides some frames."""
        _, stamp, hidden = heapq.heappop(self._stamps) if self._stamps else (0, None, False)
        return stamp, None, hidden


class _CameraFrames:
    """The frames inside the decoder. Each is marked with a time that comes out with it, so that a packet
    which gives no frame does not shift the arrivals of those after it."""

    def __init__(self, in_decoding_order: bool) -> None:
        self._in_decoding_order = in_decoding_order
        self._waiting: deque[tuple[int, _Details]] = deque()
        self._count = 0
        self._latest: _Details | None = None

    def add(self, unit: AccessUnit) -> float | None:
        number, self._count = self._count, self._count + 1
        # A B-frame would then come out after a frame that is shown later.
        self._waiting.append((number, (None, unit.arrival, self._in_decoding_order and unit.is_late)))
        return number / USUAL_RATE

    def take(self, mark: float | None) -> _Details:
        """A reordered frame counts as arriving with the last one that it had to wait for."""
        waiting = self._waiting
        if waiting and (mark is None or self._latest is None):
            self._latest = waiting.popleft()[1]
        while waiting and mark is not None and waiting[0][0] <= round(mark * USUAL_RATE):
            self._latest = waiting.popleft()[1]
        return self._latest or (None, None, False)
