"""Finds the installed TensorRT, and hears what it has to say."""

import logging
import re
from collections import deque
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from foveal.build.targets import Target
from foveal.errors import FovealError

log = logging.getLogger("foveal")

INSTALL_HINT = (
    "Install Foveal with the cuda12, cuda13 or rtx extra. On a Jetson, TensorRT comes with JetPack: "
    "make the virtual environment with --system-site-packages."
)


class Library(NamedTuple):
    """`errors` holds what TensorRT last complained of: its calls return only None or False."""

    trt: Any
    target: Target
    logger: Any
    errors: deque[str]

    def take_errors(self) -> str:
        text = " ".join(self.errors)
        self.errors.clear()
        return text or "nothing"


def installed_module() -> str | None:
    return next((name for name in ("tensorrt", "tensorrt_rtx") if find_spec(name)), None)


@cache  # TensorRT keeps the first logger that it is given for the life of the process.
def load_library() -> Library:
    name = installed_module()
    if name is None:
        raise FovealError(f"TensorRT is not installed. {INSTALL_HINT}")
    try:
        trt = import_module(name)
    except (ImportError, OSError) as error:
        raise FovealError(f"{name} is installed but does not load: {error}. {INSTALL_HINT}") from error
    version = tuple(map(int, re.findall(r"\d+", trt.__version__)[:3]))
    errors: deque[str] = deque(maxlen=8)

    class Logger(trt.ILogger):  # type: ignore[misc, name-defined]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                errors.append(message.strip())
            elif severity == trt.ILogger.Severity.WARNING:
                log.warning("TensorRT: %s", message.strip())

    return Library(trt, Target(version, rtx=name == "tensorrt_rtx"), Logger(), errors)
