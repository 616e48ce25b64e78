"""Checks of the files that a command is about to write."""

import os
from collections.abc import Iterable, Sequence

from foveal.errors import FovealError
from foveal.files import StrPath, check_output


def check_outputs(outputs: Iterable[StrPath | None], inputs: Sequence[StrPath | None]) -> None:
    """Refuse outputs that would replace each other or an input. `None` is an option that was not given."""
    seen = set()
    for output in filter(None, outputs):
        check_output(output, filter(None, inputs))
        if (path := os.path.realpath(output)) in seen:
            raise FovealError(f"{output} is named for two outputs. Give each its own name.")
        seen.add(path)
