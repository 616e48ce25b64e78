"""Annotated H.264 video."""

import logging
import time
from contextlib import suppress
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any

import av
import cv2
from av.video.reformatter import ColorRange

from foveal.arrays import Array
from foveal.errors import FovealError
from foveal.files import StrPath, check_output
from foveal.outputs.base import QueuedOutput
from foveal.outputs.results import Result, RunState

SEGMENT_MINUTES = 60
RETRY_SECONDS = 5

# Written in half-second fragments, which play however the program ends, and indexed when closed.
_FRAGMENTS = {"movflags": "hybrid_fragmented+empty_moov+default_base_moof", "frag_duration": "500000"}
_CONTAINERS = {".mp4": _FRAGMENTS, ".mov": _FRAGMENTS, ".mkv": {"cluster_time_limit": "500"}}
# Neither holds frames back, so that a kill loses none inside the encoder.
_ENCODERS = {
    "h264_nvenc": {"preset": "p2", "tune": "ll", "delay": "0", "rc": "vbr", "cq": "25", "b": "0"},
    "libx264": {"preset": "superfast", "tune": "zerolatency", "crf": "23"},
}
_TICK = Fraction(1, 90_000)
_IMAGES_PER_SECOND = 25
_BT601 = 6  # FFmpeg's number for the matrix that OpenCV converts with.
_CAPACITY = 16

log = logging.getLogger("foveal")


class Recording(QueuedOutput[Result]):
    """Records one camera, at the size of its first frame and with the timing of its frames.

    A live camera starts a new file every `segment_minutes` and never replaces one: where the name is
    taken, the date and time join it. `hardware` tries NVENC before the software encoder.
    """

    def __init__(
        self,
        path: StrPath,
        camera: str | None = None,
        *,
        segment_minutes: float = SEGMENT_MINUTES,
        hardware: bool = False,
    ) -> None:
        self._path = Path(path)
        if self._path.suffix.lower() not in _CONTAINERS:
            raise FovealError(f"Cannot record to {path}: its name must end in {', '.join(_CONTAINERS)}.")
        check_output(path)
        self._camera = camera
        self._segment = segment_minutes * 60
        self._hardware = hardware
        self._file: _VideoFile | None = None
        self._failure = FovealError()
        self._retry_at = 0.0
        super().__init__(str(path), _CAPACITY)

    def attach(self, run: RunState) -> None:
        super().attach(run)
        names = [camera.name for camera in run.cameras]
        if self._camera not in names and (self._camera is not None or len(names) > 1):
            raise FovealError(f"Say which camera {self.name} records: one of {', '.join(names)}.")

    def offer(self, result: Result) -> None:
        if self._camera in (None, result.camera.name):
            self._put(result, result.camera.live)

    def _deliver(self, item: Result) -> None:
        if time.monotonic() < self._retry_at:
            raise self._failure.with_traceback(None)
        capture, live = item.capture, item.camera.live
        moments = {
            "live": capture.arrived,
            "video": capture.time,
            "images": capture.index / _IMAGES_PER_SECOND,
        }
        moment, picture = moments[item.camera.medium], item.annotated()
        try:
            if live and self._file and moment - self._file.start >= self._segment:
                self._finish()
            if self._file is None:
                path = _unused(self._path) if live else self._path
                self._file = _VideoFile(path, picture, moment, self._hardware)
            self._file.write(picture, moment)
        except (av.FFmpegError, OSError) as error:
            with suppress(av.FFmpegError, OSError):
                self._finish()
            self._failure = FovealError(error.strerror)
            # A video would start its file again, over what it has written.
            self._retry_at = time.monotonic() + RETRY_SECONDS if live else float("inf")
            raise self._failure from None

    def _finish(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()


class _VideoFile:
    def __init__(self, path: Path, first: Array, start: float, hardware: bool) -> None:
        self.start = start
        self._path = path
        self._size = tuple(side + side % 2 for side in first.shape[1::-1])  # H.264 needs even sides.
        self._stamp = -1
        encoder = "h264_nvenc" if hardware and _nvenc_takes(*self._size) else "libx264"
        settings = {**_CONTAINERS[path.suffix.lower()], "flush_packets": "1"}
        self._container = av.open(f"file:{path}", "w", container_options=settings)
        self._stream: Any = self._container.add_stream(encoder, rate=30, options=_ENCODERS[encoder])
        _configure(self._stream.codec_context, *self._size)
        self._stream.time_base = _TICK
        log.info("Recording to %s with %s.", path, encoder)

    def write(self, picture: Array, moment: float) -> None:
        planes = cv2.cvtColor(_fitted(picture, *self._size), cv2.COLOR_BGR2YUV_I420)
        frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")  # type: ignore[arg-type]
        frame.pts = self._stamp = max(round((moment - self.start) / _TICK), self._stamp + 1)
        frame.time_base = _TICK
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        try:
            with self._container:
                self._container.mux(self._stream.encode(None))
        finally:
            if self._path.is_file() and not self._path.stat().st_size:
                self._path.unlink()  # A full disk would otherwise gather one at every retry.


def _configure(codec: Any, width: int, height: int) -> None:
    codec.width, codec.height, codec.pix_fmt, codec.time_base = width, height, "yuv420p", _TICK
    codec.colorspace, codec.color_range = _BT601, ColorRange.MPEG
    codec.gop_size, codec.max_b_frames = 60, 0


def _nvenc_takes(width: int, height: int) -> bool:
    try:
        codec = av.CodecContext.create("h264_nvenc", "w")
        _configure(codec, width, height)
        codec.framerate = Fraction(30)
        codec.options = dict(_ENCODERS["h264_nvenc"])
        codec.open()
    except (av.FFmpegError, ValueError):
        return False
    return True


def _fitted(picture: Array, width: int, height: int) -> Array:
    """Padded with black to the size, after scaling if the source's own size has changed."""
    rows, columns = picture.shape[:2]
    if (columns + columns % 2, rows + rows % 2) != (width, height):
        scale = min(width / columns, height / rows)
        columns, rows = max(int(columns * scale), 1), max(int(rows * scale), 1)
        picture = cv2.resize(picture, (columns, rows))
    if (columns, rows) == (width, height):
        return picture
    left, top = (width - columns) // 2, (height - rows) // 2
    return cv2.copyMakeBorder(
        picture, top, height - rows - top, left, width - columns - left, cv2.BORDER_CONSTANT
    )


def _unused(path: Path) -> Path:
    stem, candidate = f"{path.stem}-{time.strftime('%Y%m%d-%H%M%S')}", path
    for attempt in count():
        if not candidate.is_file():
            break
        candidate = path.with_stem(f"{stem}-{attempt}" if attempt else stem)
    return candidate
