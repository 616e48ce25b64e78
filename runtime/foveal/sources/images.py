"""Image files and folders of them."""

import logging
import os
import re
from collections.abc import Generator, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import IO, Any

import numpy as np

from foveal.arrays import Array
from foveal.errors import FovealError
from foveal.files import StrPath
from foveal.frames import MAX_FRAME_SIDE, Frame
from foveal.sources.base import Capture, Source

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
MAX_IMAGE_PIXELS = 2**28
_READERS = ("Jpeg", "Png", "WebP", "Bmp", "Tiff", "Ppm")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")  # Their files are named like the images that they describe.

log = logging.getLogger("foveal")


def is_image(path: StrPath) -> bool:
    return Path(path).suffix.lower() in IMAGE_SUFFIXES


def list_images(folder: StrPath) -> list[Path]:
    """The images in and below a folder, with `2.jpg` before `10.jpg`. Hidden files are left out."""
    if not Path(folder).is_dir():
        raise FovealError(f"{folder} is not a folder.")
    found, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_report_unreadable):
        real = os.path.realpath(parent)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _SYSTEM_FOLDERS)
        found += [Path(parent, name) for name in files if name[0] != "." and is_image(name)]
    if not found:
        raise FovealError(f"{folder} holds no images. Foveal reads {' '.join(sorted(IMAGE_SUFFIXES))}.")
    return sorted(found, key=_natural_order)


def _report_unreadable(error: OSError) -> None:
    log.warning("Skipped the folder %s: %s.", error.filename, error.strerror)


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], str(path)


def read_image(path: StrPath) -> Array:
    """H x W x 3 uint8 BGR, turned as its EXIF data says. Alpha is dropped, as training libraries drop it."""
    from PIL import ImageOps

    try:
        with Path(path).open("rb") as file:
            image = _read_header(file, path)
            width, height = image.size
            if width * height > MAX_IMAGE_PIXELS or max(width, height) > MAX_FRAME_SIDE:
                raise FovealError(
                    f"{path} is {width}x{height}, past the limit of {MAX_IMAGE_PIXELS} pixels and "
                    f"{MAX_FRAME_SIDE} a side. Shrink it or cut it up."
                )
            ImageOps.exif_transpose(image, in_place=True)
            return _to_bgr(image, path)
    except FovealError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise FovealError(f"Cannot read {path}: {cause}.") from error


def _read_header(file: IO[bytes], path: StrPath) -> Any:
    # Not `Image.open`: its size limit is a global below a 200-megapixel photo, and Ultralytics replaces
    # it with a function that installs packages when a file fails.
    for name in _READERS:
        file.seek(0)
        with suppress(SyntaxError, OSError):
            return getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")(file)
    raise FovealError(f"Cannot read {path}: it is damaged, or not a JPEG, PNG, WebP, BMP, TIFF or PNM image.")


def _to_bgr(image: Any, path: StrPath) -> Array:
    import cv2

    if image.mode == "F":
        raise FovealError(f"{path} has floating-point pixels of no set range. Save it with 8 or 16 bits.")
    if image.mode.startswith("I"):
        grey: Array = (np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)
        return cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
    if image.mode != "RGB":
        image.info.pop("transparency", None)
        image = image.convert("RGB")
    return cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR)


class ImageSource(Source):
    """Each capture's `source` is its file's path. One bad image among others is reported and skipped."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self.length = len(paths)
        self.description = "one image" if len(paths) == 1 else f"{len(paths)} images"

    def _read(self) -> Generator[Capture, None, None]:
        for index, path in enumerate(self.paths):
            try:
                pixels = read_image(path)
            except FovealError as error:
                if len(self.paths) == 1:
                    raise
                self.skipped += 1
                log.warning("%s Skipped it.", error)
                continue
            yield Capture(Frame(pixels), str(path), index, path.stat().st_mtime)
        if self.skipped == len(self.paths):
            raise FovealError(f"None of the {self.skipped} images could be read.")
