"""One line of JSON for each frame."""

import logging
import os
import stat
from pathlib import Path

from foveal.files import StrPath, check_output
from foveal.outputs.base import QueuedOutput
from foveal.outputs.results import Result

STANDARD_OUTPUT = "-"
_CAPACITY = 4096

log = logging.getLogger("foveal")


class JsonLines(QueuedOutput[bytes]):
    """Writes whole lines to a file, or to standard output for `-`.

    A run with a live camera appends, so that a restart loses nothing. A run over files replaces the
    file, once there is a first result.
    """

    def __init__(self, path: StrPath = STANDARD_OUTPUT) -> None:
        self._path = None if path == STANDARD_OUTPUT else Path(path)
        if self._path:
            check_output(self._path)
        self._handle = None if self._path else 1
        self._live = False
        super().__init__(str(self._path or "standard output"), _CAPACITY)

    def offer(self, result: Result) -> None:
        self._live |= result.camera.live
        self._put(result.to_json() + b"\n", result.camera.live)

    def _deliver(self, item: bytes) -> None:
        if self._handle is None:
            self._handle = self._open()
        written = 0
        try:
            while written < len(item):
                written += os.write(self._handle, item[written:])
        except BrokenPipeError:
            if any(output.takes_results for output in self._run.outputs if output is not self):
                raise  # The others go on.
            self._run.stopping = True  # The reader, such as `head`, has all that it wants.
        except OSError:
            details = os.fstat(self._handle)
            if written and stat.S_ISREG(details.st_mode):
                os.ftruncate(self._handle, details.st_size - written)
            raise

    def _open(self) -> int:
        assert self._path
        live = self._live or any(camera.live for camera in self._run.cameras)
        handle = os.open(
            self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if live else os.O_TRUNC), 0o666
        )
        if self._path.is_file() and os.fstat(handle).st_size:
            log.info("Appending to %s.", self._path)
            with self._path.open("rb") as earlier:
                earlier.seek(-1, os.SEEK_END)
                if earlier.read() != b"\n":  # A power cut left half a line.
                    os.write(handle, b"\n")
        return handle

    def _finish(self) -> None:
        if self._path and self._handle is not None:
            os.close(self._handle)

    def _is_blocked(self) -> bool:
        # A slow reader of a pipe makes progress, yet could take minutes.
        return bool(self._queue) or super()._is_blocked()
