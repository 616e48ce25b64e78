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
    names: Sequence[str]
    images: dict[Path, ImageLabels]

    def boxes_in(self, capture: Capture) -> Sequence[Box]:
        """In the pixels of one of `images`."""
        labels, width, height = self.images[Path(capture.source)], capture.frame.width, capture.frame.height
        if labels.size and all(labels.size) and labels.size != (width, height):
            raise FovealError(
                f"{capture.source} is {width}x{height} once upright, but its labels are for "
                f"{labels.size[0]:g}x{labels.size[1]:g}. Give the images as they were labelled."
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
        self._by_name: dict[str, list[tuple[list[str], Value]]] = defaultdict(list)
        self._folders: set[str] = set()
        for path, value in entries:
            parts = _backwards(path)
            self._by_name[parts[0]].append((parts, value))
            self._folders.update(parts[1:2])

    def find(self, path: Path) -> Value | None:
        wanted = _backwards(str(path.absolute()))
        entries = self._by_name.get(wanted[0], [])
        if wanted[1] in self._folders:  # Then train/1 says nothing about val/1.
            entries = [entry for entry in entries if entry[0][1:2] in ([], wanted[1:2])]
        depth = 1
        while len(entries) > 1:
            depth += 1
            deeper = [entry for entry in entries if entry[0][:depth] == wanted[:depth]]
            entries = deeper or [entry for entry in entries if len(entry[0]) < depth]
            if len(entries) > 1 and (not deeper or depth > len(wanted)):
                raise FovealError(f"The labels have more than one entry for {path}. Keep one.")
        return entries[0][1] if entries else None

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


def _backwards(path: str) -> list[str]:
    return normalize("NFC", path).replace("\\", "/").split("/")[::-1]


def files_below(folder: Path, suffix: str, pattern: str = "**/[!.]*") -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if path.suffix.lower() == suffix and path.is_file())


def pair_by_stem(images: Iterable[Path], files: Iterable[Path], folder: Path) -> dict[Path, Path]:
    """For each image, the file in or below `folder` that has its name."""
    index = PathIndex((str(file.relative_to(folder).with_suffix("")), file) for file in files)
    return index.assign(images, by_stem=True)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise FovealError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
