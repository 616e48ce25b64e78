"""Each model's accuracy against labels, and its change from the first model's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foveal.arrays import Array
from foveal_calibration.evaluation.average_precision import Scorer, class_ap
from foveal_calibration.evaluation.intervals import ratio, unseen_loss
from foveal_calibration.evaluation.matching import Matches
from foveal_calibration.evaluation.results import Accuracy, ClassAccuracy, Estimate
from foveal_calibration.progress import progress


class Prediction(NamedTuple):
    """How one model did in one image. It finds `hits` of the `labels` at the confidence threshold."""

    matches: Matches
    hits: int
    labels: int


class _Scores(NamedTuple):
    precision: Array
    draws: Array
    hits: Array


def measure_accuracy(
    scorer: Scorer, classes: Sequence[str], models: Sequence[Sequence[Prediction]]
) -> list[Accuracy]:
    scores = []
    for predictions in progress(models, "Scoring"):
        matches, hits = [each.matches for each in predictions], [each.hits for each in predictions]
        draws = scorer.draws(matches) if len(models) > 1 else np.empty(0)
        scores.append(_Scores(scorer.precision(matches), draws, np.array(hits)))
    boxes = [prediction.labels for prediction in models[0]]
    return [_accuracy(scorer, classes, boxes, own, None if own is scores[0] else scores[0]) for own in scores]


def _accuracy(
    scorer: Scorer, classes: Sequence[str], boxes: Sequence[int], own: _Scores, first: _Scores | None
) -> Accuracy:
    ap = class_ap(own.precision)

    def change(among: Array) -> Estimate | None:
        if first is None:
            return None
        first_ap = class_ap(first.precision)
        found = scorer.change(ap - first_ap, own.draws - first.draws, among)
        return _widened(found, unseen_loss(first_ap[among].mean(), scorer.box_counts[among].sum()))

    by_count = sorted(np.flatnonzero(scorer.present).tolist(), key=lambda index: -scorer.box_counts[index])
    return Accuracy(
        ap=float(ap[scorer.present].mean()),
        ap50=float(100 * own.precision[scorer.present, 0].mean()),
        frequent_ap=float(ap[scorer.frequent].mean()),
        recall=float(own.hits.sum() / sum(boxes)),
        classes=[
            ClassAccuracy(
                classes[index],
                int(scorer.box_counts[index]),
                float(ap[index]),
                own.precision[index, 0].round(4).tolist(),
                change(np.array([index])),
            )
            for index in by_count
        ],
        ap_change=change(scorer.present),
        frequent_ap_change=change(scorer.frequent),
        recall_change=None if first is None else _recall_change(own.hits - first.hits, boxes),
        frequent_classes=[classes[index] for index in np.flatnonzero(scorer.frequent).tolist()],
    )


def _recall_change(gains: Array, labels: Sequence[int]) -> Estimate | None:
    found = ratio(gains.tolist(), labels)
    return found and _widened(found, unseen_loss(1, sum(labels)))


def _widened(change: Estimate, least: float) -> Estimate:
    return change if change.margin is None else Estimate(change.value, max(change.margin, least))
