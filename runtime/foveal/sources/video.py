"""Video files."""

from collections.abc import Generator
from functools import partial

import av

from foveal.errors import FovealError
from foveal.sources.address import Address
from foveal.sources.av_frames import Converter
from foveal.sources.base import Capture, Source


class VideoSource(Source):
    def __init__(self, address: Address) -> None:
        self._name = address.shown
        try:
            self._container = av.open(f"file:{address.text}", metadata_errors="replace")
        except av.FFmpegError as error:
            raise FovealError(f"Cannot read {address.shown} as a video: {error.strerror}.") from None
        self.length = self._container.streams.video[0].frames or None

    def _read(self) -> Generator[Capture, None, None]:
        convert = Converter(False)
        for index, frame in enumerate(self._container.decode(video=0)):
            yield Capture(
                partial(convert, frame, round(frame.rotation / 90) % 4), self._name, index, frame.time
            )

    def close(self) -> None:
        super().close()
        self._container.close()
