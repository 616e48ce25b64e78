"""What the detector must look for, so that a camera gets its own classes, its rules' and those to blur."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foveal.analytics.tracker import Tracker
from foveal.camera.camera import Camera
from foveal.camera.tiles import after_nms
from foveal.detections import Detections, class_ids_of
from foveal.detector import Detector
from foveal.errors import FovealError
from foveal.spec.extras import drop_empty_masks
from foveal.spec.settings import KeepingEmptyMasks, Settings


class Search(NamedTuple):
    """`settings` are the detector's. Of what it then finds, `reported` classes go into results, and
    `blurred` ones are covered in pictures. `of_rules` has the classes that each rule counts. None is all.

    `asked` are the user's settings. The detector's threshold is lower where weak boxes are of use.
    """

    settings: Settings
    asked: Settings
    reported: tuple[int, ...] | None
    blurred: tuple[int, ...]
    of_rules: dict[str, Collection[int] | None]

    def as_asked(self, found: Detections, keeps_weak: bool) -> Detections:
        """Return the boxes that the detector would have given if it had not also looked for those to blur."""
        asked = self.asked
        if self.reported:
            found = found[np.isin(found.class_ids, self.reported)]
        if not keeps_weak:
            found = found[found.scores > asked.confidence]
        # The detector has already done NMS within each class.
        found = after_nms(found, asked.iou if asked.agnostic else 1, asked.agnostic, asked.max_detections)
        return drop_empty_masks(found, asked)


def search_for(camera: Camera, detector: Detector) -> Search:
    def ids(classes: Sequence[str | int] | str | None) -> tuple[int, ...]:
        return tuple(class_ids_of(classes, detector.spec.names)) if classes else ()

    try:
        settings = detector.settings(**camera.given())
        of_rules = {rule.name: ids(rule.classes) or settings.classes for rule in camera.rules}
        blurred = ids(camera.blur)
    except FovealError as error:
        raise FovealError(f"{camera!r}: {error}") from None
    reported = settings.classes and _union(settings.classes, *filter(None, of_rules.values()))
    # A weak box keeps a track alive, and is reason enough to blur.
    weakest = Tracker(settings.confidence).weakest if camera.tracks or blurred else settings.confidence
    widened = replace(settings, confidence=weakest, classes=reported and _union(reported, blurred))
    if blurred:  # No box of another class may push out one that must be covered.
        most = detector.settings(max_detections=None).max_detections
        widened = KeepingEmptyMasks(**vars(replace(widened, agnostic=False, max_detections=most)))
    return Search(widened, settings, reported, blurred, dict(of_rules))


def _union(*groups: Collection[int]) -> tuple[int, ...]:
    return tuple(sorted(set().union(*groups)))
