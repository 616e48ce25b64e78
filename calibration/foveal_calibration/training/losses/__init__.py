"""Each family's loss, chosen by how its spec codes boxes and scores."""

from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor

from foveal.errors import FovealError
from foveal.spec import Deltas, Distances, GridOffsets
from foveal_calibration.training.head import Head, Raw
from foveal_calibration.training.losses.darknet import yolo_loss, yolov1_loss
from foveal_calibration.training.losses.deltas import focal_loss, multibox_loss
from foveal_calibration.training.losses.distances import UltralyticsLoss
from foveal_calibration.training.scenes import Target

Loss = Callable[[Raw, Sequence[Target]], Tensor]


def loss_for(head: Head) -> Loss:
    spec = head.spec
    match spec.levels[0].coding, spec.scoring, spec.has_objectness:
        case Distances(), "sigmoid", False:
            return UltralyticsLoss(head)
        case Deltas(), "sigmoid", False:
            return partial(focal_loss, head)
        case Deltas(), "softmax", False if spec.labels[0] is None:
            return partial(multibox_loss, head)
        case GridOffsets("linear", "square"), "linear", True:
            return partial(yolov1_loss, head)
        case GridOffsets("sigmoid"), "sigmoid" | "softmax", True:
            return partial(yolo_loss, head)
    raise FovealError(
        f"Foveal has no loss for the head of {spec.family}, so it cannot learn from labels. "
        "Train it with its own tools; --int8 without labels works for every model."
    )
