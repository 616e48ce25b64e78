"""INT8 within an accuracy budget, and proof that a deployed model still matches its checkpoint."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foveal_calibration.evaluation.comparison import evaluate
    from foveal_calibration.evaluation.results import Evaluation
    from foveal_calibration.int8.pipeline import calibrate
    from foveal_calibration.options import CalibrationOptions, Limits
    from foveal_calibration.record import Calibration

__all__ = ["Calibration", "CalibrationOptions", "Evaluation", "Limits", "calibrate", "evaluate"]

_MODULES = {
    "Calibration": "record",
    "CalibrationOptions": "options",
    "Evaluation": "evaluation.results",
    "Limits": "options",
    "calibrate": "int8.pipeline",
    "evaluate": "evaluation.comparison",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that each command loads only what it needs.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
