"""What calibration measured and decided. It is stored in the INT8 model's metadata."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec
import onnx
from google.protobuf.message import DecodeError

from foveal.errors import FovealError
from foveal.spec.onnx_files import metadata_of
from foveal_calibration.options import MOST_IMAGES

_KEY = "foveal.calibration"


def read_metadata(path: Path) -> dict[str, str]:
    """Return an ONNX file's metadata without reading its graph. A damaged file has none."""
    with path.open("rb") as file:

        def varint() -> int:
            byte = int.from_bytes(file.read(1), "little")
            return byte if byte < 128 else byte - 128 + (varint() << 7)

        model = onnx.ModelProto()
        try:
            # Each field is a tag and a number. Where the tag's low bits are 2, that many bytes follow.
            while tag := varint():
                number = varint()
                if tag >> 3 == model.METADATA_PROPS_FIELD_NUMBER:
                    model.metadata_props.add().ParseFromString(file.read(min(number, path.stat().st_size)))
                elif tag & 7 == 2:
                    file.seek(number, os.SEEK_CUR)
        except (DecodeError, OSError, OverflowError, ValueError, RecursionError):
            return {}
    return metadata_of(model)


def weights_digest(model: onnx.ModelProto) -> str:
    digest = hashlib.sha256()
    for tensor in model.graph.initializer:
        digest.update(tensor.SerializeToString())
    return digest.hexdigest()[:16]


class LayerRecord(msgspec.Struct, frozen=True):
    """Layers that share one input scale. `share` is their part of the convolutions' multiply-adds.

    `harm` is the estimated mAP loss with only these layers in INT8. `float_reason` is `None` in INT8.
    """

    names: list[str]
    share: float
    harm: float | None
    float_reason: str | None


class HeldBack(msgspec.Struct, frozen=True):
    """Says that the loss is from images that took no part in any choice, which `choosing_images` others made.

    `margin` is half of the loss's 95% interval, and `verdict` holds that interval against the `budget`.
    """

    choosing_images: int
    margin: float | None
    budget: float
    verdict: Literal["passed", "not proven"]
    images_needed: int | None

    def summary(self, *, labelled: bool) -> str:
        if self.verdict == "not proven":
            enough, needed = "", self.images_needed
            if needed and (labelled or needed <= MOST_IMAGES):
                # Without labels, only a sample of the validation images is read.
                option = "" if labelled else f", with --max-images {needed}"
                enough = f" About {needed:,} validation images would{option}."
            return (
                f"Not proven: these images cannot tell that loss from the budget of {self.budget:g}.{enough}"
            )
        return f"Passed: that is within the budget of {self.budget:g}."


class Calibration(msgspec.Struct, frozen=True):
    """`loss` is in mAP points, measured with labels or estimated without. Without validation it is `None`.

    `source` is the `weights_digest` of the FP32 model, in files that record it.
    """

    method: str
    calibration_images: int
    judging_images: int
    judged_by: Literal["labels", "estimate"] | None
    loss: float | None
    score_shift: float | None
    layers: list[LayerRecord]
    source: str | None = None
    held_back: HeldBack | None = None

    @property
    def int8_share(self) -> float:
        return sum(layer.share for layer in self.layers if not layer.float_reason)

    def summary(self) -> str:
        floats = [name for layer in self.layers if layer.float_reason == "budget" for name in layer.names]
        lines = [
            f"{self.int8_share:.1%} of convolution multiply-adds are in INT8, "
            f"calibrated on {self.calibration_images} images."
        ]
        if self.judged_by:
            loss = "Measured mAP loss" if self.judged_by == "labels" else "Estimated mAP loss"
            held = self.held_back
            margin = f" +/- {held.margin:.2f}" if held and held.margin is not None else ""
            role = "took no part in any choice" if held else "also chose the float layers"
            lines.append(
                f"{loss} {self.loss:.2f}{margin} and mean score shift {self.score_shift:+.4f}, "
                f"simulated on {self.judging_images} other images, which {role}."
            )
            lines += [held.summary(labelled=self.judged_by == "labels")] if held else []
        else:
            lines.append("Its accuracy was not measured. Check it with `foveal eval`.")
        if floats:
            lines.append(f"Left in float to keep the accuracy: {', '.join(floats)}")
        return "\n".join(lines)

    def attach_to(self, model: onnx.ModelProto) -> None:
        onnx.helper.set_model_props(model, {**metadata_of(model), _KEY: msgspec.json.encode(self).decode()})

    @classmethod
    def of(cls, model: onnx.ModelProto) -> "Calibration | None":
        return cls.in_metadata(metadata_of(model))

    @classmethod
    def in_metadata(cls, metadata: Mapping[str, str]) -> "Calibration | None":
        text = metadata.get(_KEY)
        try:
            return msgspec.json.decode(text, type=cls) if text else None
        except msgspec.DecodeError as error:
            raise FovealError(
                f"The model's calibration record is damaged: {error}. Calibrate again."
            ) from error
