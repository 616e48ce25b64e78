"""OpenVINO, which runs INT8 on the integer instructions of a CPU. Take the library from here."""

import sys
from importlib import import_module
from typing import Any

_TELEMETRY = "openvino_telemetry"


def _import_silently() -> Any:
    """Importing OpenVINO sends a usage event, unless its telemetry package seems to be missing."""
    earlier, sys.modules[_TELEMETRY] = sys.modules.get(_TELEMETRY), None  # type: ignore[assignment]
    try:
        return import_module("openvino")
    finally:
        del sys.modules[_TELEMETRY]
        if earlier:
            sys.modules[_TELEMETRY] = earlier


ov = _import_silently()
