"""Many sources through one detector, to any outputs."""

from foveal.camera.config import Camera
from foveal.camera.loop import CameraLoop

__all__ = ["Camera", "CameraLoop"]
