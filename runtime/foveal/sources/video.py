"""Video files."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import av

from foveal.cores import usable_cores
from foveal.errors import FovealError
from foveal.sources.address import Address
from foveal.sources.base import Capture, SourceOptions
from foveal.sources.decoding import DecodedSource

_MOST_THREADS = 8
_COUNTS_ITS_PACKETS = "mp4"  # Other containers' frame counts are estimates.

log = logging.getLogger("foveal")


class VideoSource(DecodedSource):
    def __init__(self, address: Address, options: SourceOptions) -> None:
        try:
            super().__init__(f"file:{address.text}", address.shown, options)
        except av.FFmpegError as error:
            raise FovealError(
                f"Cannot read {address.shown} as a video: {error.strerror}. Is it one, and is it complete?"
            ) from None
        self.length = self._stream.frames or None
        if not self._codec.is_hwaccel:
            self._codec.thread_type = "AUTO"
            # Half of the cores are left to the detector.
            self._codec.thread_count = min(max(usable_cores() // 2, 1), _MOST_THREADS)

    def _read(self) -> Generator[Capture, None, None]:
        tick, start = self._stream.time_base or 0, self._stream.start_time or 0
        rate = self._stream.guessed_rate or 25
        index = -1
        try:
            with closing(self._decode(self._packets())) as frames:
                for index, (pixels, stamp) in enumerate(frames):
                    position = index / rate if stamp is None else (stamp - start) * tick
                    yield Capture(pixels, self._name, index, float(position))
        except av.FFmpegError as error:
            raise FovealError(
                f"{self._name} is damaged after {index + 1} frames: {error.strerror}."
            ) from None
        if index < 0:
            raise FovealError(f"{self._name} holds no frame that can be decoded.")
        if self.skipped:
            log.warning("%s is damaged or cut short: %d frames could not be read.", self._name, self.skipped)

    def _packets(self) -> Iterator[Any]:
        count = 0
        for packet in self._container.demux(self._stream):
            count += packet.size > 0
            yield packet
        if _COUNTS_ITS_PACKETS in self._container.format.name:
            self.skipped += max((self.length or 0) - count, 0)

    def close(self) -> None:
        super().close()
        self._container.close()
