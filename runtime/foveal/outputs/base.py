"""What every output does."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from typing import Generic, TypeVar

from typing_extensions import Self

from foveal.errors import FovealError
from foveal.outputs.results import Result, RunState

PATIENCE = 1.0  # Seconds that a stopping run waits for an output that makes no progress.
POLL = 0.005

Item = TypeVar("Item")

log = logging.getLogger("foveal")


class Output(ABC):
    """Takes results without ever making the loop wait. `lost` counts those that it could not deliver.

    The loop reads a file's next frame only while every output `has_room`, so a file loses nothing.
    """

    takes_results = True

    def __init__(self, name: str) -> None:
        self.name = name
        self.lost = 0
        self._run = RunState()
        self._loss_lock = threading.Lock()
        self._reported = ""

    def attach(self, run: RunState) -> None:
        self._run = run

    @property
    def has_room(self) -> bool:
        return True

    @abstractmethod
    def offer(self, result: Result) -> None:
        """Take a result and return at once."""

    def write(self, result: Result) -> None:
        """Take a result from outside the loop. A file's result waits for room."""
        while not (result.camera.live or self.has_room):
            time.sleep(POLL)
        self.offer(result)

    def _lose(self, count: int, cause: str) -> None:
        with self._loss_lock:
            self.lost += count
            known, self._reported = self._reported == cause, cause
        if not known:
            log.warning("%s is losing results: %s.", self.name, cause.rstrip("."))

    def close(self) -> None:  # noqa: B027
        """Deliver what is waiting."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class QueuedOutput(Output, Generic[Item]):
    """Does its slow work on a thread of its own, behind a queue of `capacity` items."""

    def __init__(self, name: str, capacity: int) -> None:
        super().__init__(name)
        self._capacity = capacity
        self._queue: deque[Item] = deque()
        self._changed = threading.Condition()
        self._closing = False
        self._busy_since: float | None = None
        self._thread = threading.Thread(target=self._work, name="foveal-output", daemon=True)
        self._thread.start()

    @abstractmethod
    def _deliver(self, item: Item) -> None: ...

    def _finish(self) -> None:
        """Runs on the output's thread after the last item."""

    @property
    def has_room(self) -> bool:
        return len(self._queue) < self._capacity // 2  # The other half is kept for live cameras.

    def _put(self, item: Item, live: bool) -> None:
        if live and len(self._queue) >= self._capacity:
            self._lose(1, self._reported or "it cannot keep up")
            return
        with self._changed:
            self._queue.append(item)
            self._changed.notify()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._busy_since = None
                self._changed.wait_for(lambda: self._queue or self._closing)
                self._busy_since = time.monotonic()
                last = not self._queue
            try:
                if last:
                    self._finish()
                else:
                    self._deliver(self._queue[0])
            except Exception as error:  # Whatever it is, detection goes on.
                expected = isinstance(error, FovealError)
                self._lose(1, str(error) if expected else getattr(error, "strerror", None) or repr(error))
            if last:
                return
            self._queue.popleft()

    def close(self) -> None:
        with self._changed:
            if self._closing:
                return
            self._closing = True
            self._changed.notify()
        while self._thread.is_alive():
            self._thread.join(POLL)
            if self._run.waited_since_stop() > PATIENCE and self._is_blocked():
                self._lose(len(self._queue), "it is blocked")
                return

    def _is_blocked(self) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() - since > PATIENCE
