"""The thread between a source and the loop."""

import logging
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable

from foveal.camera.config import Camera
from foveal.errors import FovealError
from foveal.outputs.results import CameraStatus
from foveal.sources import Capture, Source, SourceOptions
from foveal.sources.address import Address

Opener = Callable[[str, SourceOptions], Source]

log = logging.getLogger("foveal")


class Feed(ABC):
    """Reads one source. It calls `wake` when the loop has something new to see.

    `failure` is set while the source has given nothing but an error that waiting will not cure.
    """

    def __init__(
        self,
        camera: Camera,
        status: CameraStatus,
        gpu: int | None,
        opener: Opener,
        wake: Callable[[], None],
    ) -> None:
        self.camera = camera
        self.status = status
        self.failure: FovealError | None = None
        self._address = Address(camera.text)
        self._open: Callable[[], Source] = lambda: opener(camera.text, camera.source_options(gpu))
        self._for_gpu = gpu is not None
        self._wake = wake
        self._source: Source | None = None
        self._ready: deque[Capture] = deque()
        self._changed = threading.Condition()
        self._stopped = self._rejected = False
        self.thread = threading.Thread(target=self._work, name="foveal-feed", daemon=True)

    @abstractmethod
    def _work(self) -> None: ...

    @property
    @abstractmethod
    def exhausted(self) -> bool: ...

    def take(self) -> Capture | None:
        if not self._ready:
            return None
        with self._changed:
            if not self.status.live:
                self._changed.notify()
            return self._ready.popleft()

    def reject(self, error: FovealError) -> None:
        """The loop could not use a frame."""
        with self._changed:
            self.status.dropped += 1
        self._rejected = True
        self._report(error)
        if not self.status.results:
            self.failure = self._named(error)

    def count(self, latency: float, now: float) -> None:
        """A frame got its result."""
        self.status.count(latency, now)
        if self._rejected and self.status.state != "failed":
            self._rejected, self.failure, self.status.error = False, None, ""

    def _report(self, error: FovealError, outlook: str = "") -> None:
        if self.status.error != str(error):
            self.status.error = str(error)
            log.warning("%s%s", self._named(error), outlook)

    def _named(self, error: FovealError) -> FovealError:
        says_which = not self.camera.name and self._address.shown in str(error)
        return error if says_which else FovealError(f"{self.status.name}: {error}")

    def _announce(self, source: Source) -> None:
        self.status.state, self.status.error = "running", ""
        self.status.description, self.status.length = source.description, source.length
        log.info("%s: %s.", self.status.name, source.description)

    def _explained(self, error: Exception) -> FovealError:
        """Any error as one message without secrets, and without the frames that its traceback holds."""
        if isinstance(error, FovealError):
            return type(error)(str(error))
        return FovealError(f"Cannot read {self._address.shown}: {self._address.scrub(repr(error))}.")

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        if source := self._source:
            source.interrupt()


class FileFeed(Feed):
    """Decodes a few frames ahead of the detector, and drops none."""

    depth = 2
    _ended = False

    @property
    def exhausted(self) -> bool:
        return self._ended and not self._ready

    def _work(self) -> None:
        try:
            with self._open() as source:
                self._source = source
                self._read(source)
            self.status.state = "finished"
        except Exception as error:
            if not self._stopped:
                cause = self._explained(error)
                self.failure, self.status.state, self.status.error = self._named(cause), "failed", str(cause)
        self._ended = True
        self._wake()

    def _read(self, source: Source) -> None:
        for number, capture in enumerate(source):
            if not number:
                self._announce(source)
            if self.status.medium == "video":
                capture.source = self.status.name
            if self._for_gpu:  # On the CPU the detector has every core, and BGR frames are large to queue.
                capture.frame  # noqa: B018
            with self._changed:
                self._changed.wait_for(lambda: len(self._ready) < self.depth or self._stopped)
                if self._stopped:
                    return
                self._ready.append(capture)
            self._wake()
        with self._changed:
            self.status.dropped += source.skipped
