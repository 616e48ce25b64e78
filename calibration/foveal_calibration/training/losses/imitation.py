"""Learning with no labels: how far a model's scores and boxes are from another's, anchor by anchor."""

import torch
from torch import Tensor
from torch.nn import functional

from foveal_calibration.training.head import Head, Raw, to_corners

_LEAST_VARIANCE = 0.02
_BOX_WEIGHT = 10
_SMALL_MOVE = 0.04  # Of a box's side. Below this a move is lost in the detector's own error.


def imitation_loss(head: Head, student: Raw, teacher: Raw) -> Tensor:
    """Only the reported classes count, and a box counts by the square of the teacher's best score for it."""
    reported = [index for index, label in enumerate(head.spec.labels) if label]
    scores, wanted = (head.scores(raw)[..., reported] for raw in (student, teacher))
    likely = wanted.clamp(0, 1)
    score_errors = (scores - wanted).square() / (likely * (1 - likely) + _LEAST_VARIANCE)
    centres, sizes = head.centres_and_sizes(teacher.boxes)
    moves = (head.corners(student.boxes) - to_corners(centres, sizes)) / sizes.clamp_min(1).tile(2)
    box_errors = functional.smooth_l1_loss(moves, torch.zeros_like(moves), reduction="none", beta=_SMALL_MOVE)
    best = likely.amax(2)
    return (score_errors.sum() + _BOX_WEIGHT * (best.square() * box_errors.sum(2)).sum()) / len(best)
