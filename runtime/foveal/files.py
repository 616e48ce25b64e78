"""Where files go, and writing them whole or not at all."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from foveal.errors import FovealError
from foveal.folders import IMAGE_SUFFIXES, files_below

StrPath = str | os.PathLike[str]

SPEC_SUFFIX = ".spec.json"


def cache_folder(topic: str) -> Path:
    """A folder for things that can be made again, under `FOVEAL_CACHE` or the user's cache."""
    import platformdirs

    folder = Path(os.environ.get("FOVEAL_CACHE") or platformdirs.user_cache_dir("foveal")) / topic
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def check_output(output: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse, before the work starts, an output that cannot be written or would replace an input.

    A folder among `inputs` stands for its images. The spec that goes beside a model counts as an output.
    """
    path, target = Path(output), Path(os.path.realpath(output))
    if path.is_dir():
        raise FovealError(f"{path} is a folder. Name a file to write.")
    if not path.exists() and not target.parent.is_dir():
        folder = target.parent if path.is_symlink() else path.parent
        raise FovealError(f"Cannot write {path}: the folder {folder} does not exist.")
    if not os.access(path if path.exists() else target.parent, os.W_OK):
        raise FovealError(f"Cannot write {path}: permission denied.")
    if replaced := {key: name for name in (path, f"{path}{SPEC_SUFFIX}") if (key := _identity(name))}:
        for source in inputs:
            # Unlike Path.is_dir, this accepts a camera's address that is too long to be a path.
            files = files_below(Path(source), IMAGE_SUFFIXES) if os.path.isdir(source) else [source]  # noqa: PTH112
            for file in files:
                if (key := _identity(file)) in replaced:
                    alias = "" if Path(replaced[key]) == Path(file) else f", as {file}"
                    raise FovealError(
                        f"{replaced[key]} is also an input{alias}. Choose another name for the output."
                    )
    if target.name.endswith(SPEC_SUFFIX):  # An engine may rely on any spec in its folder.
        raise FovealError(f"{target.name} is a name for a model's spec. Choose another name for the output.")


def _identity(path: StrPath) -> tuple[int, int] | None:
    """What all the names of one file share."""
    try:
        details = Path(path).stat()
    except OSError:
        return None
    return details.st_dev, details.st_ino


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
