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
    weights = {tensor.name for tensor in model.graph.initializer}
    if sum(value.name not in weights for value in model.graph.input) != 1:
        raise FovealError(
            f"{path} does not take an image as its only input. Export from the model's checkpoint."
        )
    return model
