"""Labelled boxes, whatever file they came from."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar
from unicodedata import normalize

from foveal.errors import FovealError
from foveal.sources import Capture

Value = TypeVar("Value")
_Parts = tuple[str, ...]


class Box(NamedTuple):
    """A `crowd` neither rewards nor penalises the detections inside it."""

    corners: tuple[float, float, float, float]
    name: str
    crowd: bool = False


@dataclass(frozen=True)
class ImageLabels:
    """Corners are in pixels, or shares of the image's sides if `relative`. `size` is as labelled."""

    boxes: Sequence[Box]
    size: tuple[float, float] | None = None
    relative: bool = False


@dataclass(frozen=True)
class Labels:
    """Boxes are in each image as viewers show it, after any EXIF turn. `files` are those that were read."""

    names: Sequence[str]
    images: dict[Path, ImageLabels]
    files: Sequence[Path] = ()

    def boxes_in(self, capture: Capture) -> Sequence[Box]:
        """In the pixels of one of `images`."""
        labels, width, height = self.images[Path(capture.source)], capture.frame.width, capture.frame.height
        if labels.size and all(labels.size) and labels.size != (width, height):
            # Some tools ignore EXIF for the boxes and the size, others for the size alone.
            fix = (
                "The labelling tool may have ignored its EXIF orientation. If the boxes fit the upright "
                "picture, swap the labels' width and height; if not, remove the orientation from the file."
                if labels.size == (height, width)
                else "Give the images as they were labelled."
            )
            raise FovealError(
                f"{capture.source} is {width}x{height} once upright, but its labels are for "
                f"{labels.size[0]:g}x{labels.size[1]:g}. {fix}"
            )
        if not labels.relative:
            return labels.boxes
        return [
            Box((left * width, top * height, right * width, bottom * height), name, crowd)
            for (left, top, right, bottom), name, crowd in labels.boxes
        ]


class PathIndex(Generic[Value]):
    """Finds an image's entry by as many trailing parts of its path as tell it from the others."""

    def __init__(self, entries: Iterable[tuple[str, Value]]) -> None:
        self._ending_in: dict[_Parts, list[Value]] = defaultdict(list)
        self._exactly: dict[_Parts, list[Value]] = defaultdict(list)
        self._folders: set[str] = set()
        for path, value in entries:
            parts = _backwards(path)
            self._exactly[parts].append(value)
            self._folders.update(parts[1:2])
            for depth in range(len(parts)):
                self._ending_in[parts[: depth + 1]].append(value)

    def find(self, path: Path) -> Value | None:
        wanted = _backwards(str(path.absolute()))
        shared = wanted
        while shared and shared not in self._ending_in:
            shared = shared[:-1]
        found = self._ending_in.get(shared, [])
        # Where the labels know the image's folder, train/1 says nothing about val/1.
        if len(found) > 1 or (len(shared) == 1 and not self._folders.isdisjoint(wanted[1:2])):
            found = self._exactly.get(shared, [])
        if len(found) > 1:
            raise FovealError(f"The labels have more than one entry for {path}. Keep one.")
        return found[0] if found else None

    def assign(self, images: Iterable[Path], *, by_stem: bool) -> dict[Path, Value]:
        """Each image's entry. Two images never share one."""
        owners: dict[Value, Path] = {}
        for image in images:
            value = self.find(image.with_suffix("") if by_stem else image)
            if value is not None and owners.setdefault(value, image) != image:
                raise FovealError(
                    f"{owners[value]} and {image} match the same labels. Give a folder with only one of them."
                )
        return {image: value for value, image in owners.items()}


def _backwards(path: str) -> _Parts:
    parts = normalize("NFC", path).replace("\\", "/").split("/")
    return tuple(part for part in reversed(parts) if part not in ("", "."))


def pair_by_stem(images: Iterable[Path], files: Iterable[Path], folder: Path) -> dict[Path, Path]:
    """For each image, the file in or below `folder` that has its name."""
    index = PathIndex((str(file.relative_to(folder).with_suffix("")), file) for file in files)
    return index.assign(images, by_stem=True)
