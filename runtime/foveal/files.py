"""Where files go, and writing them whole or not at all."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from foveal.errors import FovealError

StrPath = str | os.PathLike[str]


def cache_folder(topic: str) -> Path:
    """A folder for things that can be made again, under `FOVEAL_CACHE` or the user's cache."""
    import platformdirs

    folder = Path(os.environ.get("FOVEAL_CACHE") or platformdirs.user_cache_dir("foveal")) / topic
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def check_output(output: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse, before the work starts, an output that cannot be written or would replace an input."""
    path = Path(output)
    if path.is_dir():
        raise FovealError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise FovealError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise FovealError(f"Cannot write {path}: permission denied.")
    if path.exists() and any(Path(source).exists() and path.samefile(source) for source in inputs):
        raise FovealError(f"{path} is also an input. Choose another name for the output.")


@contextmanager
def replacing(output: StrPath) -> Iterator[Path]:
    """Yield a scratch path that becomes `output` only if the block succeeds."""
    path = Path(output).resolve()
    if path.exists() and not path.is_file():
        yield path  # A device or a pipe must be written to, not replaced.
        return
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_whole(output: StrPath, content: bytes) -> None:
    with replacing(output) as scratch:
        scratch.write_bytes(content)
