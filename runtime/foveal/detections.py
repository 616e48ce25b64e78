"""What was found in one frame."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foveal.arrays import Floats
from foveal.errors import FovealError


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, best score first. Index it as you would NumPy: `found[found.scores > 0.5]`.

    `boxes` is N x 4: left, top, right and bottom in the frame's pixels, clipped to it. `class_ids` are the
    source model's, and `names` maps them to text. `overflowed` says that more candidates passed the
    threshold than NMS considers, so that only the best of them competed. `truncated` says that any limit may
    have cost a box: that one, `max_detections`, or the model's own limit for a level or a class.
    """

    boxes: Floats
    scores: Floats
    class_ids: NDArray[np.int32]
    names: Mapping[int, str] = field(repr=False)
    overflowed: bool = False
    truncated: bool = False

    @property
    def labels(self) -> list[str]:
        return [self.names[class_id] for class_id in self.class_ids.tolist()]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> "Detections":
        if isinstance(index, bool | np.bool_ | str):  # `labels` is a list, so `==` gives one bool.
            raise FovealError(
                f"Detections cannot be indexed by {index!r}. To select by label, write "
                'found[np.isin(found.labels, "person")].'
            )
        rows = np.atleast_1d(np.arange(len(self))[index])
        if rows.ndim > 1:
            raise FovealError("Index detections by a slice, or by a mask or indices of one dimension.")
        return replace(self, boxes=self.boxes[rows], scores=self.scores[rows], class_ids=self.class_ids[rows])
