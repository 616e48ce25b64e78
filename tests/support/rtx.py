"""The real TensorRT-RTX parser and builder, which need no GPU."""

import tempfile
from pathlib import Path

from foveal.build.engines import build_engine
from foveal.build.targets import BuildOptions


def build_with_rtx(onnx_path, precision="fp16"):
    """The plan. `precision` is that of the float layers and the Q/DQ scales."""
    with tempfile.TemporaryDirectory() as folder:
        engine = Path(folder, "model.engine")
        build_engine(onnx_path, engine, BuildOptions(precision))
        return engine.read_bytes()
