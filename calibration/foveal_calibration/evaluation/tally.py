"""Runs the models on one image at a time, and keeps only what the figures need."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from foveal.arrays import Array
from foveal.errors import FovealError
from foveal.sources import Capture
from foveal.sources.images import is_image
from foveal_calibration.datasets.labels import Box, GroundTruth, Labels
from foveal_calibration.datasets.names import check_spellings, match_names
from foveal_calibration.evaluation.accuracy import Prediction, measure_accuracy
from foveal_calibration.evaluation.agreement import Difference, difference, labels_found, summarise
from foveal_calibration.evaluation.average_precision import Scorer
from foveal_calibration.evaluation.changed_images import ChangedImages, find_change
from foveal_calibration.evaluation.limits import judged
from foveal_calibration.evaluation.matching import RIGHT, match_boxes
from foveal_calibration.evaluation.models import EvaluatedModel, keep_shared_classes
from foveal_calibration.evaluation.results import Accuracy, ModelResult
from foveal_calibration.evaluation.shapes import ShapeMetric, metric_for, same_shapes
from foveal_calibration.options import Limits

log = logging.getLogger("foveal")


@dataclass
class _Run:
    """What one model has found so far. It has a `metric` if it gives the first model's kind of shapes."""

    model: EvaluatedModel
    metric: ShapeMetric | None
    detections: int = 0
    boxes: list[Prediction] = field(default_factory=list)
    shapes: list[Prediction] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)


class Tally:
    """Compares each model with the first, and with any labels."""

    def __init__(
        self, models: Sequence[EvaluatedModel], labels: Labels | None, confidence: float, folder: Path
    ) -> None:
        self._folder = folder.absolute()
        spec = models[0].detector.spec
        own = list(dict.fromkeys(spec.names.values()))
        self._classes = keep_shared_classes(models, labels.names if labels else own)
        if labels:
            check_spellings(labels.names_with_boxes(), self._classes)
        compared = {spec.names[index] for index in match_names(spec.names, list(self._classes))}
        self.classes_left_out = [name for name in own if name not in compared]
        if len(self._classes) < len(own):
            log.warning(
                "Only %d of the first model's %d classes are compared: the others have no match by name.",
                len(self._classes),
                len(own),
            )
        self._metric = metric_for(spec, labels.sigmas if labels else ())
        self._runs = [
            _Run(each, self._metric if same_shapes(spec, each.detector.spec) else None) for each in models
        ]
        self._labels, self._confidence = labels, confidence
        self._labels_have_shapes = bool(labels and self._metric and self._has_shapes(labels, self._metric))
        self._truths: list[GroundTruth] = []
        self._shape_truths: list[GroundTruth] = []
        self._video = False
        self.images = 0
        self.changed_images = ChangedImages()

    def _has_shapes(self, labels: Labels, metric: ShapeMetric) -> bool:
        objects = [
            box for image in labels.images.values() for box in image.boxes if box.name in self._classes
        ]
        usable = [metric.usable(box) for box in objects if not box.crowd]
        if not any(usable):
            log.warning("The labels have no %s, so only their boxes are scored.", metric.noun)
        elif left_out := usable.count(False):
            log.info(
                "%d of the %d labelled objects have no %s, and do not count for that mAP.",
                left_out,
                len(usable),
                metric.noun,
            )
        return any(usable)

    def add(self, capture: Capture) -> None:
        frame, confidence = capture.frame, self._confidence
        self.images += 1
        self._video |= not is_image(capture.source)
        found = [run.model.detect(frame, confidence) for run in self._runs]
        labels, truth = [], None
        if self._labels:
            labels = [box for box in self._labels.boxes_in(capture) if box.name in self._classes]
            self._truths.append(truth := GroundTruth.of(labels, self._classes))
            if self._metric and self._labels_have_shapes:
                self._shape_truths.append(self._metric.truth(labels, truth))
        changes = []
        for run, own in zip(self._runs, found, strict=True):
            confident = own[own.scores > confidence]
            run.detections += len(confident)
            if truth:
                self._score(run, capture, labels, truth, labels_found(truth, confident) >= 0)
            if run is not self._runs[0]:
                run.differences.append(difference(found[0], own, confidence, run.metric))
                changes.append(find_change(run.model.name, found[0], own, truth, confidence, run.metric))
        if changes:
            number = "" if is_image(capture.source) else f", frame {capture.index}"
            self.changed_images.offer(self._title(Path(capture.source)) + number, frame, changes)

    def _title(self, path: Path) -> str:
        """Return a file's name, with the folders that tell it from others of that name."""
        inside = self._folder in path.absolute().parents
        return str(path.absolute().relative_to(self._folder)) if inside else path.name

    def _score(self, run: _Run, capture: Capture, labels: list[Box], truth: GroundTruth, hits: Array) -> None:
        found = run.model.detect_for_ap(capture.frame)
        run.boxes.append(Prediction(match_boxes(truth, found), int(hits.sum()), len(hits)))
        if run.metric and self._labels_have_shapes:
            try:
                matches = run.metric.match(labels, truth, found)
            except FovealError as error:
                raise FovealError(f"{capture.source}: {error}") from error
            right = (matches.outcomes[:, 0] == RIGHT) & (matches.scores > self._confidence)
            run.shapes.append(
                Prediction(matches, int(right.sum()), int((~self._shape_truths[-1].crowds).sum()))
            )

    def finish(self, limits: Limits | None, calibrated_on: Sequence[bool]) -> list[ModelResult]:
        """Return each model's result. `calibrated_on` says which were calibrated on these images."""
        if not self.images:
            raise FovealError("The source gave no frames. Give a folder of images or a video.")
        boxes = self._accuracies(self._truths, [run.boxes for run in self._runs])
        shapes = self._accuracies(self._shape_truths, [run.shapes for run in self._runs])
        results = []
        for run, accuracy, shape_accuracy, seen in zip(self._runs, boxes, shapes, calibrated_on, strict=True):
            detector = run.model.detector
            result = ModelResult(
                run.model.name,
                detector.description,
                (detector.spec.input.width, detector.spec.input.height),
                run.detections,
                accuracy,
                summarise(run.differences) if run.differences else None,
                run.model.calibration,
                failures=[],
                shape_accuracy=shape_accuracy,
            )
            if limits and result.agreement:
                result = judged(
                    result, self._metric, limits, self.images, calibrated_on=seen, video=self._video
                )
            results.append(result)
        return results

    def _accuracies(self, truths: list[GroundTruth], models: list[list[Prediction]]) -> list[Accuracy | None]:
        if not truths:
            return [None] * len(models)
        scorer = Scorer(truths, len(self._classes))
        found = iter(measure_accuracy(scorer, list(self._classes), [own for own in models if own]))
        return [next(found) if own else None for own in models]
