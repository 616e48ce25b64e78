"""The images that a command works on."""

import logging
import os
from hashlib import sha256
from mmap import ACCESS_READ, mmap
from pathlib import Path

from foveal.errors import FovealError
from foveal.files import StrPath
from foveal.sources import Source, open_source
from foveal.sources.images import ImageSource, list_images

# A folder, a video or a camera, or the files of a data set's split.
Images = StrPath | list[Path]

_SEPARATE_THEM = "The loss must be measured on other images. Separate them, or give --images alone."

log = logging.getLogger("foveal")


def image_files(images: Images) -> list[Path]:
    """Return the files of a list or a folder. A video or a camera has none."""
    if isinstance(images, list):
        return images
    # Unlike Path.is_dir, this accepts a camera's address that is too long to be a path.
    return list_images(images) if os.path.isdir(images) else []  # noqa: PTH112


def apart_from(val: Images, images: Images) -> Images:
    """Return the calibration images, less any copies of validation images. Refuse a file in both sets."""
    own, others = _files(images), _files(val)
    if shared := set(map(os.path.realpath, own)).intersection(map(os.path.realpath, others)):
        raise FovealError(
            f"{min(shared)} is in both --images and --val, or a data.yaml's `train` and `val`. "
            + _SEPARATE_THEM
        )
    if not (copies := _copies(own, others)):
        return images
    if len(copies) == len(own):
        raise FovealError(f"All of the calibration images are copies of validation images. {_SEPARATE_THEM}")
    log.warning("Left out %d calibration images that are copies of validation images.", len(copies))
    return [path for path in own if path not in copies]


def _files(images: Images) -> list[Path]:
    return image_files(images) or list(map(Path, filter(os.path.isfile, [str(images)])))


def _copies(files: list[Path], originals: list[Path]) -> set[Path]:
    """Return those files that have an original's content. Only files that share a size are read."""
    own, theirs = (
        {path: path.stat().st_size for path in paths if path.is_file()} for paths in (files, originals)
    )
    sizes = set(own.values()).intersection(theirs.values()) - {0}
    digests = {_digest(path) for path, size in theirs.items() if size in sizes}
    return {path for path, size in own.items() if size in sizes and _digest(path) in digests}


def _digest(path: Path) -> bytes:
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
        return sha256(content).digest()


def open_images(images: Images) -> Source:
    return ImageSource(images) if isinstance(images, list) else open_source(images)


def open_recorded(images: Images) -> Source:
    """Open images that will be read to their end. Refuse a camera."""
    source = open_images(images)
    if source.live:
        source.close()
        raise FovealError("A camera never ends. Record it, and give the video or a folder of its frames.")
    return source
