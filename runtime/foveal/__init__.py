"""Foveal's runtime: frames in, boxes out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foveal.detections import Detections
    from foveal.detector import Detector
    from foveal.errors import FovealError
    from foveal.frames import Frame
    from foveal.spec import ModelSpec

__all__ = ["Detections", "Detector", "FovealError", "Frame", "ModelSpec"]

_MODULES = {
    "Detections": "detections",
    "Detector": "detector",
    "FovealError": "errors",
    "Frame": "frames",
    "ModelSpec": "spec",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that `foveal --help` does not wait for NumPy and OpenCV.
    if name not in _MODULES:
        raise AttributeError(f"module 'foveal' has no attribute {name!r}")
    return getattr(import_module(f"foveal.{_MODULES[name]}"), name)
