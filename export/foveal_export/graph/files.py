"""Reads an ONNX file that any tool may have written."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from foveal.errors import FovealError


def load_foreign(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise FovealError(f"{path} is not an ONNX file, or part of it is missing: {error}") from error
    if not model.graph.input or not model.opset_import:
        raise FovealError(f"{path} is not an ONNX file, or is cut short. Copy it again.")
    return model
