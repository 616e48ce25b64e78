"""A progress bar for TensorRT's builder."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm


@contextmanager
def build_monitor(trt: Any) -> Iterator[Any]:
    """Shows the longest phase so far, and turns Ctrl-C into a clean end of the build."""
    interrupted = threading.Event()
    bar = tqdm(desc="Building", unit="step", disable=None, leave=False)

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        shown: str | None = None

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            if self.shown is None or steps > (bar.total or 0):
                self.shown = phase
                bar.reset(steps)
                bar.set_description(phase[:40])

        def step_complete(self, phase: str, step: int) -> bool:
            if phase == self.shown:
                bar.update(step + 1 - bar.n)
            return not interrupted.is_set()

        def phase_finish(self, phase: str) -> None:
            if phase == self.shown:
                self.shown = None

    # TensorRT swallows an exception raised in a callback, which is where KeyboardInterrupt would land.
    previous = signal.getsignal(signal.SIGINT)
    takes_signal = callable(previous) and threading.current_thread() is threading.main_thread()
    if takes_signal:
        signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield Monitor()
    finally:
        bar.close()
        if takes_signal:
            signal.signal(signal.SIGINT, previous)
    if interrupted.is_set():
        raise KeyboardInterrupt
