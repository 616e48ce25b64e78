"""What an evaluation found. The JSON output is these structures. mAP is in points, the rest from 0 to 1."""

from typing import Literal

import msgspec

from foveal_calibration.record import Calibration

Verdict = Literal["passed", "not proven", "failed"]


class Estimate(msgspec.Struct, frozen=True):
    """A value, and the half-width of its 95% interval over images, if there are enough to tell."""

    value: float
    margin: float | None


class ClassAccuracy(msgspec.Struct, frozen=True):
    """`precision` is the curve at IoU 0.5, for recalls from 0 to 1 in steps of 0.01."""

    name: str
    boxes: int
    ap: float
    precision: list[float]
    ap_change: Estimate | None


class Accuracy(msgspec.Struct, frozen=True):
    """Accuracy on the labels. `frequent_ap` omits rare classes; `recall` is at the confidence threshold.

    Changes are from the first model, on the same images.
    """

    ap: float
    ap50: float
    frequent_ap: float
    recall: float
    classes: list[ClassAccuracy]
    ap_change: Estimate | None
    frequent_ap_change: Estimate | None
    recall_change: Estimate | None
    frequent_classes: list[str] = []


class Agreement(msgspec.Struct, frozen=True):
    """Agreement with the first model's boxes. A measure is `None` if there are no boxes to take it on.

    `shape_similarity` is the mean IoU of the pairs' masks or oriented boxes, or the OKS of their keypoints.
    """

    matched: Estimate | None
    recall: Estimate | None
    score_shift: Estimate | None
    mean_iou: Estimate | None
    box_shift: float | None
    box_shift_margin: float | None = None
    shape_similarity: Estimate | None = None


class Check(msgspec.Struct, frozen=True):
    """One figure against its limit. `within` goes by the figure alone, and `verdict` by its whole interval.

    `images_needed` is about how many images would settle a check that is not proven, if the figure holds.
    """

    name: str
    option: str
    limit: float
    figure: Estimate
    within: bool
    verdict: Verdict
    images_needed: int | None


class ModelResult(msgspec.Struct, frozen=True):
    """`failures` has a sentence for each limit that the model is past, and `doubts` for each not proven.

    The first model has no `verdict`, nor has any without limits. `accuracy` is that of the boxes, and
    `shape_accuracy` that of the masks, keypoints or oriented boxes.
    """

    name: str
    runs_on: str
    input_size: tuple[int, int]
    detections: int
    accuracy: Accuracy | None
    agreement: Agreement | None
    calibration: Calibration | None
    failures: list[str]
    verdict: Verdict | None = None
    checks: list[Check] = []
    doubts: list[str] = []
    shape_accuracy: Accuracy | None = None


class Evaluation(msgspec.Struct, frozen=True):
    """`frequent_classes` are those that `frequent_ap` covers. `damage` says what could not be read.

    `source` and `labels` say where the images and the labels came from. `verdict` is the models' worst.
    `task` is the first model's: detect, segment, pose or obb. `classes_left_out` are its classes that the
    labels or another model lack, which no figure covers.
    """

    schema: int
    images: int
    confidence: float
    frequent_classes: list[str]
    models: list[ModelResult]
    damage: str | None = None
    verdict: Verdict | None = None
    source: str | None = None
    labels: str | None = None
    date: str | None = None
    task: str = "detect"
    classes_left_out: list[str] = []

    def to_json(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"

    @property
    def failures(self) -> list[str]:
        return [f"{model.name}: {failure}" for model in self.models for failure in model.failures]

    @property
    def doubts(self) -> list[str]:
        return [f"{model.name}: {doubt}" for model in self.models for doubt in model.doubts]
