"""Checkpoints in, ONNX out. Nothing here imports torch until a PyTorch source is opened."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foveal_export.checkpoint import Checkpoint, Decoded
    from foveal_export.exporting import export
    from foveal_export.opening import open_checkpoint

__all__ = ["Checkpoint", "Decoded", "export", "open_checkpoint"]

_MODULES = {
    "Checkpoint": "checkpoint",
    "Decoded": "checkpoint",
    "export": "exporting",
    "open_checkpoint": "opening",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'foveal_export' has no attribute {name!r}")
    return getattr(import_module(f"foveal_export.{_MODULES[name]}"), name)
