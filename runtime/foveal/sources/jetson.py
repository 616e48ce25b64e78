"""A Jetson's CSI cameras and video decoder, which only GStreamer reaches."""

import heapq
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foveal.errors import FovealError
from foveal.frames import Frame
from foveal.sources.address import Address
from foveal.sources.base import Source, SourceOptions
from foveal.sources.gstreamer import Pipeline, PipelineSource, has_element

if TYPE_CHECKING:
    from foveal.sources.av_frames import Orientation

RELEASE_FILE = Path("/etc/nv_tegra_release")
DECODER = "nvv4l2decoder"
TO_HOST = "nvvidconv"
CAMERA = "nvarguscamerasrc"

# nvvidconv converts to limited-range BT.601 whatever it is given, and does not say so unless asked.
_HOST_CAPS = "video/x-raw,format=NV12,colorimetry=bt601"
_PARSERS = {"h264": "h264parse", "hevc": "h265parse"}
_LAYOUTS = {"h264": ("yuv420p", "yuvj420p"), "hevc": ("yuv420p", "yuvj420p", "yuv420p10le")}


def is_jetson() -> bool:
    return RELEASE_FILE.exists()


def open_csi_camera(address: Address, options: SourceOptions) -> Source:
    if not has_element(CAMERA):
        raise FovealError(
            f"{address.shown} needs a Jetson with GStreamer's {CAMERA}, from the package "
            "nvidia-l4t-gstreamer. For a USB camera, give its number."
        )
    return PipelineSource(csi_pipeline(int(address.text.removeprefix("csi://")), options), address, options)


def csi_pipeline(sensor: int, options: SourceOptions) -> str:
    (width, height), rate = options.size, Fraction(options.fps).limit_denominator(1001)
    mode = f"width={width},height={height},framerate={rate.numerator}/{rate.denominator}"
    on_device = f"video/x-raw(memory:NVMM),format=NV12,{mode}"
    return f"{CAMERA} sensor-id={sensor} ! {on_device} ! {TO_HOST} ! {_HOST_CAPS}"


def decodes(codec: str, layout: str) -> bool:
    return layout in _LAYOUTS.get(codec, ()) and is_jetson() and has_element(DECODER)


def decode(
    stream: Any,
    packets: Iterator[Any],
    orientation: "Orientation",
    pixel_aspect: float,
    live: bool,
    options: SourceOptions,
) -> Iterator[tuple[Frame, int | None]]:
    """Frames and their timestamps. FFmpeg still reads the stream, so no password reaches a command line."""
    parser = _PARSERS[stream.codec_context.codec.canonical_name]
    elements = f"fdsrc blocksize=65536 ! {parser} ! {DECODER} ! {TO_HOST} ! {_HOST_CAPS}"
    pipeline = Pipeline(elements.split(), options.timeout if live else None)
    upright_aspect = orientation.upright_aspect(pixel_aspect)
    stamps: list[tuple[int, int, bool]] = []
    failures: list[Exception] = []

    def feed() -> None:
        part, last_key = 0, float("-inf")
        try:
            with suppress(BrokenPipeError, ValueError), pipeline.input as sink:  # The child has ended.
                for packet in _annex_b(stream, packets, sink):
                    if not live and packet.pts is not None:
                        if packet.is_keyframe:  # Timestamps start again where recordings were joined.
                            part, last_key = part + (packet.pts <= last_key), packet.pts
                        heapq.heappush(stamps, (part, packet.pts, packet.is_discard))
                    sink.write(bytes(packet))
                    sink.flush()
        except Exception as error:
            failures.append(error)

    feeder = threading.Thread(target=feed, name="foveal-jetson", daemon=True)
    feeder.start()
    try:
        with closing(pipeline):
            for frame, *_ in pipeline:
                # Frames come out in the order of their timestamps; an edit list hides some of them.
                _, stamp, hidden = heapq.heappop(stamps) if stamps else (0, None, False)
                if not hidden:
                    luma, chroma = frame.planes
                    yield orientation.nv12(luma, chroma, pixel_aspect=upright_aspect), stamp  # type: ignore[arg-type]
    except FovealError as error:
        raise FovealError(f"{error} To do without {DECODER}, pass --decoder software.") from None
    finally:
        feeder.join(options.timeout)
    if failures:
        raise failures[0]


def _annex_b(stream: Any, packets: Iterator[Any], sink: Any) -> Iterator[Any]:
    """The packets as a bare stream. RTSP gives the parameter sets apart, so those go to `sink` first."""
    from av.bitstream import BitStreamFilterContext

    codec = stream.codec_context
    if (codec.extradata or b"").startswith(b"\0\0"):
        sink.write(codec.extradata)
    rewrite = BitStreamFilterContext(f"{codec.codec.canonical_name}_mp4toannexb", stream)
    for packet in packets:
        if packet.size:
            yield from rewrite.filter(packet)
