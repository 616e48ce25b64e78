"""What was found in one frame."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foveal.arrays import Floats


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, best score first. Index it as you would NumPy: `found[found.scores > 0.5]`.

    `boxes` is N x 4: left, top, right and bottom in the frame's pixels, clipped to it. `class_ids` are the
    source model's, and `names` maps them to text. `overflowed` says that more candidates passed the
    threshold than NMS considers, so that only the best of them competed.
    """

    boxes: Floats
    scores: Floats
    class_ids: NDArray[np.int32]
    names: Mapping[int, str] = field(repr=False)
    overflowed: bool = False

    @property
    def labels(self) -> list[str]:
        return [self.names[class_id] for class_id in self.class_ids.tolist()]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, boxes=self.boxes[rows], scores=self.scores[rows], class_ids=self.class_ids[rows])
