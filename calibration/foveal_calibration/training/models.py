"""Opens whatever `foveal export` takes or writes as an FP32 graph."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from foveal.build.half import is_half, is_quantised
from foveal.errors import FovealError
from foveal.files import StrPath
from foveal.onnx_files import load_model
from foveal.spec_files import METADATA_KEY


def open_float_model(path: StrPath, source: Mapping[str, Any]) -> tuple[onnx.ModelProto, list[Path]]:
    """The model, and the files that it came from. `source` holds keywords for `open_checkpoint`."""
    file = Path(path)
    if file.suffix.lower() != ".onnx" or METADATA_KEY.encode() not in file.read_bytes():
        from foveal_export.check import check_export
        from foveal_export.exporting import to_onnx
        from foveal_export.opening import open_checkpoint

        checkpoint = open_checkpoint(path, **source)
        model = to_onnx(checkpoint)
        check_export(model, checkpoint)
        return model, checkpoint.files
    if source:
        flag = next(iter(source)).replace("_", "-")
        raise FovealError(
            f"{path} is already exported, so --{flag} cannot apply. Give its checkpoint instead."
        )
    model, _ = load_model(path)
    if is_quantised(model):
        raise FovealError(f"{path} is quantised. Give the FP32 file that it was made from, and it as --int8.")
    if is_half(model):
        raise FovealError(f"{path} is FP16. Export it again with --precision fp32.")
    return model, [file]
