"""The GStreamer Data Protocol, which carries whole buffers, their times and format changes through a pipe."""

import re
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from foveal.arrays import Array
from foveal.errors import FovealError
from foveal.frames import BYTES_PER_PIXEL, Frame, PixelFormat
from foveal.sources.clocks import USUAL_RATE
from foveal.sources.pinned import Allocator, ordinary_bytes

FORMATS: dict[str, PixelFormat] = {
    "NV12": "nv12",
    "BGRx": "bgrx",
    "BGR": "bgr",
    "RGB": "rgb",
    "GRAY8": "grey",
}

_HEADER = struct.Struct(">4xHIQ44x")  # The payload's type, its length and its time in nanoseconds.
_BUFFER, _CAPS = 1, 2
_STREAM_START, _SEGMENT = 0x284E, 0x464E  # 64 more than GStreamer's numbers for these events.
_WRITTEN_HEADER = struct.Struct(">B3xHI4Q2xQ10x")  # Version, type, length, time, duration, offsets and DTS.
_NO_TIME = 2**64 - 1
_NEW_STREAM = "GstEventStreamStart, stream-id=(string)foveal, flags=(GstStreamFlags)0, group-id=(uint)1;"
# Without it, a parser takes the stream for a file's bytes and makes up its own times.
_TIME_SEGMENT = (
    'GstEventSegment, segment=(GstSegment)"segment, flags=(GstSegmentFlags)GST_SEGMENT_FLAG_NONE, '
    "rate=(double)1, applied-rate=(double)1, format=(GstFormat)time, base=(guint64)0, offset=(guint64)0, "
    f"start=(guint64)0, stop=(guint64){_NO_TIME}, time=(guint64)0, position=(guint64)0, "
    f'duration=(guint64){_NO_TIME};";'
)
_FIELD = re.compile(r'([\w-]+)=\(\w+\)"?([^,;"\0]+)')
# By a colorimetry's name, or by the matrix number in its `range:matrix:transfer:primaries` form.
_MATRICES = {
    "bt709": "bt709",
    "3": "bt709",
    "5": "bt709",
    "bt2020": "bt2020",
    "bt2100": "bt2020",
    "6": "bt2020",
}
_TALLEST_SD = 576


class TimedFrame(NamedTuple):
    """`stamp` is the frame's time, and `interval` the usual time between frames, in seconds."""

    frame: Frame
    stamp: float | None
    interval: float


def opening(caps: str) -> bytes:
    """What `gdpdepay` needs before the first buffer."""
    texts = {_STREAM_START: _NEW_STREAM, _CAPS: caps, _SEGMENT: _TIME_SEGMENT}
    return b"".join(_packet(kind, f"{text}\0".encode()) for kind, text in texts.items())


def buffer(content: bytes, seconds: float | None) -> bytes:
    return _packet(_BUFFER, content, _NO_TIME if seconds is None else round(seconds * 1e9))


def _packet(kind: int, payload: bytes, nanoseconds: int = _NO_TIME) -> bytes:
    return _WRITTEN_HEADER.pack(1, kind, len(payload), nanoseconds, *[_NO_TIME] * 4) + payload


def read_frames(fill: Callable[[Array], bool], allocate: Allocator) -> Iterator[TimedFrame]:
    """`fill` reads the next bytes into an array, or returns False at the end. `allocate` is for pixels."""
    header = ordinary_bytes(_HEADER.size)
    caps: dict[str, str] = {}
    while fill(header):
        kind, length, nanoseconds = _HEADER.unpack(header.tobytes())
        if not fill(payload := allocate(length) if kind == _BUFFER else ordinary_bytes(length)):
            return
        if kind == _CAPS:
            caps = dict(_FIELD.findall(payload.tobytes().decode()))
        elif kind == _BUFFER:
            stamp = None if nanoseconds == _NO_TIME else nanoseconds / 1e9
            yield TimedFrame(_frame(payload, caps), stamp, 1 / (_ratio(caps, "framerate") or USUAL_RATE))


def _ratio(caps: dict[str, str], field: str) -> float:
    numerator, denominator = caps.get(field, "0/1").split("/")
    return int(numerator) / int(denominator)


def _frame(pixels: Array, caps: dict[str, str]) -> Frame:
    layout, width, height = FORMATS[caps["format"]], int(caps["width"]), int(caps["height"])
    depth = BYTES_PER_PIXEL[layout]
    pitch = -(-width * depth // 4) * 4
    chroma_rows = (height + 1) // 2
    rows = 3 * chroma_rows if layout == "nv12" else height
    if len(pixels) < rows * pitch:
        raise FovealError(f"GStreamer sent {len(pixels)} bytes for a {width}x{height} {layout} frame.")
    aspect = _ratio(caps, "pixel-aspect-ratio") or 1.0
    lines = pixels[: rows * pitch].reshape(rows, pitch)
    if layout != "nv12":
        return Frame(lines[:, : width * depth].reshape(height, width, depth), layout, pixel_aspect=aspect)
    chroma = lines[2 * chroma_rows :, : width + width % 2].reshape(chroma_rows, -1, 2)
    return Frame(lines[:height, :width], "nv12", chroma=chroma, pixel_aspect=aspect, **_colour(caps, height))


def _colour(caps: dict[str, str], height: int) -> dict[str, Any]:
    name = caps.get("colorimetry", "bt709" if height > _TALLEST_SD else "bt601")  # GStreamer's own default.
    numbers = name.split(":")
    matrix = numbers[1] if len(numbers) == 4 else name.partition("-")[0]
    return {"matrix": _MATRICES.get(matrix, "bt601"), "full_range": numbers[0] == "1"}
