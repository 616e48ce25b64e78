"""Image files and folders of them."""

import logging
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
from foveal.folders import IMAGE_SUFFIXES, files_below
from foveal.frames import MAX_FRAME_SIDE, Frame
from foveal.sources.base import Capture, DamagedSourceError, Source

MAX_IMAGE_PIXELS = 2**28
_READERS = ("Jpeg", "Png", "WebP", "Bmp", "Tiff", "Ppm")
_UNREAD_SUFFIXES = frozenset({".avif", ".gif", ".heic", ".heif", ".hif", ".jp2", ".jxl"})
_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}

log = logging.getLogger("foveal")


def is_image(path: StrPath) -> bool:
    return Path(path).suffix.lower() in IMAGE_SUFFIXES


def list_images(folder: StrPath) -> list[Path]:
    """The images in and below a folder, with `2.jpg` before `10.jpg`. Hidden files are left out."""
    return _list_folder(folder)[0]


def _list_folder(folder: StrPath) -> tuple[list[Path], list[Path]]:
    """The images that Foveal reads, and those of other formats that have no converted copy beside them."""
    if not Path(folder).is_dir():
        raise FovealError(f"{folder} is not a folder.")
    pictures = list(files_below(Path(folder), IMAGE_SUFFIXES | _UNREAD_SUFFIXES))
    found = list(filter(is_image, pictures))
    stems = {path.with_suffix("") for path in found}
    if unread := [path for path in pictures if path.with_suffix("") not in stems]:
        log.warning("Left out %d images such as %s. Convert them to JPEG or PNG.", len(unread), unread[0])
    if not found:
        raise FovealError(f"{folder} holds no images. Foveal reads {' '.join(sorted(IMAGE_SUFFIXES))}.")
    return sorted(found, key=_natural_order), unread


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], str(path)


def read_image(path: StrPath) -> Array:
    """H x W x 3 uint8 BGR, turned as its EXIF data says. Alpha is dropped, as training libraries drop it."""
    from PIL import Image

    try:
        with Path(path).open("rb") as file:
            image = _read_header(file, path)
            width, height = image.size
            if width * height > MAX_IMAGE_PIXELS or max(width, height) > MAX_FRAME_SIDE:
                raise FovealError(
                    f"{path} is {width}x{height}, past the limit of {MAX_IMAGE_PIXELS} pixels and "
                    f"{MAX_FRAME_SIDE} a side. Shrink it or cut it up."
                )
            if image.mode == "F" or (image.mode, image.format) == ("I", "TIFF"):
                raise FovealError(
                    f"{path} has floating-point, signed or 32-bit pixels, of no set range. "
                    "Save it with 8 or 16 bits."
                )
            image.load()  # This turns a TIFF, and drops its tag.
            turn = _turn(image)
            return _to_bgr(image.transpose(Image.Transpose[turn]) if turn else image)
    except FovealError:
        raise
    except (Image.DecompressionBombError, MemoryError) as error:
        raise FovealError(f"{path} is too large to decode. Shrink it or cut it up.") from error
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


def _turn(image: Any) -> str | None:
    # Not `ImageOps.exif_transpose`: it writes the EXIF data again, and so fails on any odd tag.
    try:
        return _TURNS.get(image.getexif().get(_ORIENTATION_TAG))
    except Exception:  # Viewers show a picture with unreadable EXIF data as it is stored.
        return None


def _to_bgr(image: Any) -> Array:
    import cv2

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
        self.unreadable: list[Path] = []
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
                self.unreadable.append(path)
                log.warning("%s Skipped it.", error)
                continue
            yield Capture(Frame(pixels), str(path), index, path.stat().st_mtime)
        if len(self.unreadable) == len(self.paths):
            raise FovealError(f"None of the {len(self.paths)} images could be read.")


class FolderSource(ImageSource):
    """Every image in and below a folder. If any gave no frame, it ends with `DamagedSourceError`."""

    def __init__(self, folder: Path) -> None:
        paths, self._of_other_formats = _list_folder(folder)
        super().__init__(paths)
        self.skipped = len(self._of_other_formats)
        self._folder = folder

    def _read(self) -> Generator[Capture, None, None]:
        yield from super()._read()
        if lost := self.unreadable + self._of_other_formats:
            total = len(self.paths) + len(self._of_other_formats)
            raise DamagedSourceError(
                f"{len(lost)} of the {total} images in {self._folder} "
                f"could not be read, such as {lost[0]}. Replace, convert or remove them."
            )
