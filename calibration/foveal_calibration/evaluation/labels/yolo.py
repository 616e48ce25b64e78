"""YOLO text files, with class names in data.yaml or classes.txt."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from foveal import file_limits
from foveal.errors import FovealError
from foveal.folders import files_below
from foveal_calibration.evaluation.labels.truth import Box, ImageLabels, Labels, pair_by_stem
from foveal_export.labels import read_names_file

_NAME_LIST = "classes.txt"
_NAME_FILES = (_NAME_LIST, "data.yaml", "data.yml")
_OVERHANG = 0.5  # Tools let boxes reach past the image. Far more than this means pixels.


def read_yolo_dataset(config: Path, images: Sequence[Path]) -> Labels:
    """Labels lie where training finds them: under `labels` in place of `images`, or beside the images."""
    by_folder: dict[Path, list[Path]] = {}
    for image in images:
        by_folder.setdefault(_label_folder(image.absolute().parent), []).append(image)
    files: dict[Path, Path] = {}
    for folder, members in by_folder.items():
        files |= pair_by_stem(members, files_below(folder, [".txt"], nested=False), folder)
    return _read_files(files, images, config)


def text_files(folder: Path, images: Sequence[Path]) -> dict[Path, Path]:
    """Each image's own, in or below `folder`."""
    files = (file for file in files_below(folder, [".txt"]) if file.name.lower() != _NAME_LIST)
    return pair_by_stem(images, files, folder)


def read_yolo_folder(folder: Path, files: Mapping[Path, Path], images: Sequence[Path]) -> Labels:
    return _read_files(files, images, _names_near(folder))


def _label_folder(folder: Path) -> Path:
    for parent in (folder, *folder.parents):
        if parent.name == "images":
            labels = parent.with_name("labels") / folder.relative_to(parent)
            return labels if labels.is_dir() else folder
    return folder


def _names_near(folder: Path) -> Path:
    start = Path(os.path.abspath(folder))  # noqa: PTH100 (Path keeps `..`, or else follows links)
    for parent in (start, *start.parents[:2]):
        for name in _NAME_FILES:
            for path in (parent / name, (parent / name).with_suffix(Path(name).suffix.upper())):
                if path.is_file():
                    return path
    raise FovealError(
        f"The labels in {folder} have no class names. Give the data set's data.yaml as --labels, or put a "
        f"{_NAME_LIST} with one name a line beside them."
    )


def _names_in_yaml(path: Path) -> dict[int, str]:
    text = file_limits.NAMES.read_text(path).expandtabs()  # YAML takes no tabs, but people type them.
    try:
        content = yaml.load(text, yaml.BaseLoader)  # Text only: a class may be called `no` or `1`.
    except (yaml.YAMLError, RecursionError) as error:
        raise FovealError(f"{path} is not valid YAML: {error}") from error
    names = content.get("names") if isinstance(content, dict) else None
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        re.fullmatch(r"\d{1,9}", key) and isinstance(name, str) for key, name in names.items()
    ):
        raise FovealError(f"{path} needs `names`: a list of class names, or a name for each class number.")
    return {int(key): name.strip() for key, name in names.items()}


def _read_files(files: Mapping[Path, Path], images: Sequence[Path], names_file: Path) -> Labels:
    """An image with no file shows nothing, as in training; but no files at all is a wrong folder."""
    is_list = names_file.suffix.lower() == ".txt"
    names = dict(enumerate(read_names_file(names_file))) if is_list else _names_in_yaml(names_file)
    boxes = {image: _read_boxes(file, names) for image, file in files.items()}
    labelled = {image: ImageLabels(boxes.get(image, ()), relative=True) for image in images if files}
    return Labels(list(dict.fromkeys(names.values())), labelled, [names_file, *files.values()])


def _read_boxes(path: Path, names: Mapping[int, str]) -> list[Box]:
    boxes = []
    for number, line in enumerate(file_limits.IMAGE_LABELS.read_text(path).splitlines(), 1):
        if words := line.partition("#")[0].split():
            try:
                boxes.append(_parse(words, names))
            except ValueError as error:
                raise FovealError(
                    f"{path}, line {number}: {error}. A line is a class number, then the centre's x and y, "
                    "the width and the height from 0 to 1, or a polygon's points."
                ) from error
    return list(dict.fromkeys(boxes))  # Training drops repeated lines too.


def _parse(words: Sequence[str], names: Mapping[int, str]) -> Box:
    class_id, *values = map(float, words)
    if class_id not in names:
        raise ValueError(f"class {words[0]} has no name")
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"there are {len(words)} values")
    if not all(-_OVERHANG <= value <= 1 + _OVERHANG for value in values):
        raise ValueError("the values are not shares of the image's size")
    if len(values) > 4:
        xs, ys = values[::2], values[1::2]
        return Box((min(xs), min(ys), max(xs), max(ys)), names[int(class_id)])
    x, y, width, height = values
    if min(width, height) < 0:
        raise ValueError("the size is negative")
    return Box((x - width / 2, y - height / 2, x + width / 2, y + height / 2), names[int(class_id)])
