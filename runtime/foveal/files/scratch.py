"""Hidden folders for unfinished work. Each goes when its work ends or, after a kill, with a later run.

A folder's owner holds a lock on a file in it, which the system releases however the process ends. Unlike a
process id or an age, that also holds for a run that is paused, or in another container.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

_PREFIX = ".foveal-scratch-"
_LOCK = "lock"
_CONTENTS = "files"


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a new, empty folder below `parent` that only this user can read."""
    try:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(parent)) from error  # A name that the user knows.
    try:
        with (folder / "unlocked").open("xb") as lock:
            if _try_lock(lock):  # It gets the name that a sweep looks for only once it is held.
                Path(lock.name).rename(folder / _LOCK)
            (folder / _CONTENTS).mkdir()
            yield folder / _CONTENTS
    finally:
        _remove(folder)


def sweep(parent: Path) -> None:
    """Remove the scratch folders in `parent` whose owners have ended."""
    with suppress(OSError), os.scandir(parent) as entries:
        for entry in entries:
            if entry.name.startswith(_PREFIX) and entry.is_dir(follow_symlinks=False):
                with suppress(OSError):
                    with Path(entry, _LOCK).open("r+b") as lock:
                        is_abandoned = _try_lock(lock)
                    if is_abandoned:
                        _remove(Path(entry))


@lru_cache(maxsize=256)
def sweep_once(parent: Path) -> None:
    """`sweep`, for a folder that may get a file for every frame and must not be listed each time."""
    sweep(parent)


def _try_lock(file: BinaryIO) -> bool:
    """False if it is held, and on a file system that has no locks: there, nothing is ever swept."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _remove(folder: Path) -> None:
    # The lock goes last, so that a sweep can finish a removal that was itself cut short.
    shutil.rmtree(folder / _CONTENTS, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)
