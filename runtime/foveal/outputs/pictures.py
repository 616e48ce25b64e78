"""Annotated copies of images."""

from pathlib import Path

import cv2

from foveal.errors import FovealError
from foveal.files import StrPath, check_output, write_whole
from foveal.folders import IMAGE_SUFFIXES, files_below
from foveal.outputs.base import QueuedOutput
from foveal.outputs.results import Result

_SAME_FORMAT = {".jfif": ".jpg", ".pgm": ".ppm"}
_CAPACITY = 8


class Pictures(QueuedOutput[Result]):
    """Saves the image `source` as `target`, or each image of a folder `source` in the folder `target`."""

    def __init__(self, target: StrPath, source: StrPath, camera: str | None = None) -> None:
        self._target, self._source, self._camera = Path(target), Path(source), camera
        if not self._source.is_dir():
            check_output(target, [source])
        elif self._target.exists() and not self._target.is_dir():
            raise FovealError(f"{target} is a file. The images of {source} need a folder.")
        else:
            first, second = self._target.resolve(), self._source.resolve()
            # An image may be a link into the target.
            inputs = [second, *(path.resolve() for path in files_below(self._source, IMAGE_SUFFIXES))]
            if first.is_relative_to(second) or any(path.is_relative_to(first) for path in inputs):
                raise FovealError(f"{target} and the input {source} overlap. Save to a folder apart from it.")
        super().__init__(str(target), _CAPACITY)

    def offer(self, result: Result) -> None:
        if self._camera in (None, result.camera.name):
            self._put(result, result.camera.live)

    def _deliver(self, item: Result) -> None:
        original = Path(item.capture.source)
        path = self._target / original.relative_to(self._source) if self._source.is_dir() else self._target
        path.parent.mkdir(parents=True, exist_ok=True)
        check_output(path, [original])
        suffix = path.suffix.lower()
        encoded, content = cv2.imencode(_SAME_FORMAT.get(suffix, suffix), item.annotated())
        if not encoded:
            raise FovealError(f"{path} cannot hold a picture of this size")
        write_whole(path, content.tobytes())
