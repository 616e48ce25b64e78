"""H.264 and H.265 packets as whole access units of a bare stream, with what a decoder must know of them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import av
from av.bitstream import BitStreamFilterContext

from foveal.sources.base import Arrival
from foveal.sources.scaling import Size

_SEQUENCE_HEADERS = {
    "h264": re.compile(rb"\x00\x00\x01[\x27\x47\x67].+?\x00\x00[\x00\x01]", re.DOTALL),
    "hevc": re.compile(rb"\x00\x00\x01\x42\x01.+?\x00\x00[\x00\x01]", re.DOTALL),
}
# A slice of an H.264 picture that is not an IDR, whose header begins with macroblock 0 and type 1 or 6.
_B_SLICE = re.compile(rb"\x00\x00\x01[\x01\x21\x41\x61][\x9c-\xaf]")


class AccessUnit(NamedTuple):
    """`size` and `reorders` change only at a key frame. `is_late` marks a B-frame that comes while
    `reorders` is false, as it can in an H.264 stream that does not announce them."""

    content: bytes
    packet: Any
    arrival: Arrival | None
    size: Size
    reorders: bool
    is_late: bool


def parameter_sets(stream: Any) -> bytes:
    """Those that a decoder needs first, where they come apart from the packets, as in RTSP."""
    extradata: bytes = stream.codec_context.extradata or b""
    return extradata if extradata.startswith(b"\0\0") else b""


def access_units(
    stream: Any, packets: Iterator[tuple[Any, Arrival | None]], size: Size
) -> Iterator[AccessUnit]:
    """The stream's own decoder must have given its first frame, whose stored size is `size`."""
    codec, reorders = stream.codec_context.codec.canonical_name, bool(stream.codec_context.has_b_frames)
    rewrite = BitStreamFilterContext(f"{codec}_mp4toannexb", stream)
    header, had_b_frames = _sequence_header(codec, parameter_sets(stream)), False
    for stored, arrival in packets:
        for packet in rewrite.filter(stored) if stored.size else ():
            content = bytes(packet)
            if packet.is_keyframe:
                latest = _sequence_header(codec, content) or header
                header = header or latest
                if latest != header and (found := _inspect(codec, parameter_sets(stream) + content)):
                    header, (size, reorders) = latest, found
                reorders |= had_b_frames
            is_late = codec == "h264" and not reorders and bool(_B_SLICE.search(content))
            had_b_frames |= is_late
            yield AccessUnit(content, packet, arrival, size, reorders, is_late)


def _sequence_header(codec: str, content: bytes) -> bytes | None:
    found = _SEQUENCE_HEADERS[codec].search(content)
    return found[0][:-3].rstrip(b"\0") if found else None


def _inspect(codec: str, key_frame: bytes) -> tuple[Size, bool] | None:
    """Decode a key frame on the CPU, for its size and whether the frames after it are reordered."""
    decoder: Any = av.CodecContext.create(codec, "r")
    with suppress(av.FFmpegError):
        for frame in decoder.decode(av.Packet(key_frame)) or decoder.decode(None):
            return (frame.width, frame.height), bool(decoder.has_b_frames)
    return None
