"""Packets to frames, on the best decoder at hand."""

import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from functools import cache, partial
from itertools import chain
from typing import Any

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

from foveal.errors import FovealError
from foveal.frames import Frame
from foveal.sources import jetson
from foveal.sources.av_frames import Converter, Orientation, colour_of
from foveal.sources.base import Source, SourceOptions

Pixels = Frame | Callable[[], Frame]

# Before PyAV 19, a title that is not UTF-8 would stop the file from opening.
_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}

# How FFmpeg's decoders refuse one packet. Many older ones return -1, which reads as "not permitted".
_BAD_PACKET = (av.InvalidDataError, av.error.PermissionError, av.error.PatchWelcomeError)

log = logging.getLogger("foveal")


class DecodedSource(Source):
    """A source that FFmpeg reads. Opening it raises FFmpeg's errors, which hold the whole URL."""

    def __init__(self, url: str, name: str, options: SourceOptions, **settings: Any) -> None:
        self._name = name
        self._options = options
        self._wants_hardware = options.gpu is not None and options.hardware_decoding
        gpu = gpu_with_nvdec(options.gpu) if self._wants_hardware and not jetson.is_jetson() else None
        with gpu or nullcontext():
            self._container: InputContainer = av.open(
                url, "r", hwaccel=gpu and _nvdec(options.gpu), **_LENIENT, **settings
            )
        stream: Any = self._container.streams.best("video")
        # FFmpeg plays a text file as a terminal.
        if stream is None or stream.codec_context is None or self._container.format.name == "tty":
            self._container.close()
            raise FovealError(f"{name} holds no video that FFmpeg can decode.")
        self._stream: av.VideoStream = stream
        self._codec: av.VideoCodecContext = stream.codec_context
        # A container's own value wins, as it does in players. The codec's may change in mid-stream.
        self._stated_aspect = float(stream.sample_aspect_ratio or 0)
        if self._stated_aspect == float(self._codec.sample_aspect_ratio or 0):
            self._stated_aspect = 0

    def _pixel_aspect(self) -> float:
        return self._stated_aspect or float(self._codec.sample_aspect_ratio or 1)

    def _decode(self, packets: Iterator[Any]) -> Generator[tuple[Pixels, int | None], None, None]:
        """Each frame with its timestamp. The first frame's tags say how to treat the stream."""
        opening: list[Any] = []
        frames: list[av.VideoFrame] = []
        for packet in packets:
            opening.append(packet)
            if frames := self._frames_in(packet):
                break
        else:
            return
        first, codec = frames[0], self._codec.codec.canonical_name
        orientation, aspect = Orientation.of(first), self._pixel_aspect()
        summary = f"{first.width}x{first.height} {codec}, decoded"
        if self._wants_hardware and jetson.decodes(codec, first.format.name):
            self.description = f"{summary} by {jetson.DECODER}"
            colour_of(first)  # Refuses what the other decoders refuse.
            yield from jetson.decode(
                self._stream, chain(opening, packets), orientation, aspect, self.live, self._options
            )
            return
        self.description = (
            f"{summary} {'by NVDEC' if first.format.name == 'cuda' else 'on the CPU by FFmpeg'}"
        )
        convert = Converter(orientation, for_gpu=self._options.gpu is not None)
        for frame in chain(frames, chain.from_iterable(map(self._frames_in, packets))):
            if frame.key_frame:
                aspect = self._pixel_aspect()
            yield partial(convert, frame, aspect), frame.pts

    def _frames_in(self, packet: "av.Packet[av.VideoStream]") -> list[av.VideoFrame]:
        try:
            return self._codec.decode(packet)
        except _BAD_PACKET:
            self._count_failure()
            return []

    def _count_failure(self) -> None:
        self.skipped += 1


def _nvdec(gpu: int | None) -> HWAccel:
    # FFmpeg refuses to open the primary context once it is in use with other flags, so it is lent instead.
    return HWAccel("cuda", str(gpu), options={"primary_ctx": "0", "current_ctx": "1"}, is_hw_owned=True)


@cache
def gpu_with_nvdec(index: int) -> Any:
    """The GPU's context, if FFmpeg can share it. A stream that NVDEC cannot take falls back by itself."""
    try:
        from foveal.gpu.driver import Device

        gpu = Device(index)
        with gpu:
            av.CodecContext.create("h264", "r", hwaccel=_nvdec(index))
    except (av.FFmpegError, FovealError, ImportError) as error:
        log.warning("NVDEC is not available, so video is decoded on the CPU: %s", error)
        return None
    return gpu
