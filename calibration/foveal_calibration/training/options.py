"""The settings of fine-tuning. The command reads its defaults from here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from foveal.errors import FovealError
from foveal.files import StrPath

FLOAT_RATE, INT8_RATE = 0.005, 0.001


@dataclass(frozen=True, kw_only=True)
class FinetuneOptions:
    """docs/finetuning.md explains each. `int8` is `True` to calibrate first, or a calibrated file."""

    labels: StrPath | None = None
    int8: StrPath | bool = False
    val: StrPath | None = None
    val_labels: StrPath | None = None
    classes: str | Sequence[str] | None = None
    anchors: StrPath | None = None
    epochs: int = 10
    batch: int = 8
    rate: float | None = None
    freeze: int = 0
    mirror: bool = True
    seed: int = 0
    device: str | None = None
    mixed_precision: bool | None = None

    def __post_init__(self) -> None:
        problems = {
            "There is nothing to learn. Give --labels, --int8 or both.": not (self.labels or self.int8),
            "--val-labels needs --val, the folder of those images.": self.val_labels and not self.val,
            "--anchors needs --labels, to learn the new anchors from.": self.anchors and not self.labels,
            "Change the anchors in one run, and train through INT8 in a second.": self.anchors and self.int8,
            "Mixed precision would round INT8's inputs differently. Leave it out with --int8.": (
                self.mixed_precision and self.int8
            ),
            "--epochs and --batch must be 1 or more.": min(self.epochs, self.batch) < 1,
            "--freeze and --seed must be 0 or more.": min(self.freeze, self.seed) < 0,
            f"--rate must be above 0, not {self.rate}.": self.rate is not None
            and not 0 < self.rate < math.inf,
        }
        for message, applies in problems.items():
            if applies:
                raise FovealError(message)

    @property
    def learning_rate(self) -> float:
        return self.rate or (INT8_RATE if self.int8 else FLOAT_RATE)
