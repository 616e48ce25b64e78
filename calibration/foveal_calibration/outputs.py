"""Checks of the files that a command is about to write."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from foveal.errors import FovealError
from foveal.files import StrPath, check_output
from foveal.sources.images import is_image


def check_outputs(outputs: Iterable[StrPath | None], inputs: Sequence[StrPath]) -> None:
    """Refuse outputs that would replace each other, an input, or an image or label in an input folder."""
    seen = set()
    for output in filter(None, outputs):
        check_output(output, inputs)
        path = Path(output).resolve()
        if path in seen:
            raise FovealError(f"{output} is named for two outputs. Give each its own name.")
        seen.add(path)
        is_data = is_image(path) or path.suffix.lower() in (".txt", ".xml")
        if is_data and path.is_file() and any(path.is_relative_to(Path(each).resolve()) for each in inputs):
            raise FovealError(f"{output} is also an input. Choose another name for the output.")
