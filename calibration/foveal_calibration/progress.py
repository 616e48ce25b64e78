"""Progress on standard error."""

import logging
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

_SECONDS_BETWEEN_LOGGED_BARS = 30


def progress(items: Iterable[Item], title: str, total: int | None = None) -> Iterator[Item]:
    """Shows a bar if Foveal's log is at INFO, as it is under the command line."""
    yield from tqdm(
        items,
        title,
        total,
        disable=not logging.getLogger("foveal").isEnabledFor(logging.INFO),
        mininterval=0.1 if sys.stderr.isatty() else _SECONDS_BETWEEN_LOGGED_BARS,
        maxinterval=_SECONDS_BETWEEN_LOGGED_BARS,
    )
