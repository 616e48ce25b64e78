"""Judges say what a quantised model loses, on images that it was not calibrated on."""

from typing import Literal, NamedTuple, Protocol

import onnx

from foveal.errors import FovealError
from foveal.networks.onnx_runtime import OnnxCpuNetwork
from foveal_calibration.int8.drift import CONFIDENT, Baseline, Drift
from foveal_calibration.int8.samples import Samples
from foveal_calibration.progress import progress

FEWEST_OBJECTS = 10


class Verdict(NamedTuple):
    loss: float
    score_shift: float


class Judge(Protocol):
    kind: Literal["labels", "estimate"]
    image_count: int

    def __call__(self, model: onnx.ModelProto, title: str) -> Verdict: ...


def require_objects(count: float, images: str) -> None:
    if count < FEWEST_OBJECTS:
        found = f"only {count:.0f} objects" if count >= 0.5 else "nothing"
        raise FovealError(
            f"The FP32 model detects {found} above a score of {CONFIDENT} in the {images}, and at least "
            f"{FEWEST_OBJECTS} objects are needed to tell what INT8 loses. "
            "Give images that show the objects that the model was trained for."
        )


class DriftJudge:
    """Needs no labels."""

    kind: Literal["labels", "estimate"] = "estimate"

    def __init__(self, model: onnx.ModelProto, images: Samples) -> None:
        network = OnnxCpuNetwork(model.SerializeToString())
        self._images = images
        self.image_count = len(images)
        self._baselines = [
            Baseline(network.spec, network(image)) for image in progress(images, "Running FP32", len(images))
        ]
        objects = sum(baseline.confident_objects for baseline in self._baselines)
        require_objects(objects, f"{len(images)} images kept for judging")

    def __call__(self, model: onnx.ModelProto, title: str) -> Verdict:
        network = OnnxCpuNetwork(model.SerializeToString())
        images = progress(self._images, title, self.image_count)
        drift = Drift.total(
            baseline.compare(network(image)) for image, baseline in zip(images, self._baselines, strict=True)
        )
        return Verdict(drift.ap_loss, drift.score_shift)
