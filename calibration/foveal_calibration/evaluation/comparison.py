"""Runs models side by side over the same images."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from typing import Any

from foveal.errors import FovealError
from foveal.files import StrPath, write_whole
from foveal.results import printable
from foveal.sources import DamagedSourceError
from foveal.sources.address import redact
from foveal_calibration.datasets.images import Images, open_recorded
from foveal_calibration.datasets.labels import images_or_split, read_labels
from foveal_calibration.evaluation.models import Model, model_files, open_models
from foveal_calibration.evaluation.report import render_report
from foveal_calibration.evaluation.results import Evaluation, Verdict
from foveal_calibration.evaluation.tally import Tally
from foveal_calibration.options import Limits
from foveal_calibration.outputs import check_outputs
from foveal_calibration.progress import progress

_SCHEMA = 1
_DEFAULT_LIMITS = Limits()
_WORST_FIRST: tuple[Verdict, ...] = ("failed", "not proven", "passed")


def evaluate(
    models: Sequence[Model],
    images: StrPath | None = None,
    labels: StrPath | None = None,
    *,
    confidence: float = 0.25,
    limits: Limits | None = _DEFAULT_LIMITS,
    json: StrPath | None = None,
    html: StrPath | None = None,
    backend: str = "auto",
    gpu: int = 0,
    source: Mapping[str, Any] | None = None,
    calibrated_on: Collection[Model] = (),
) -> Evaluation:
    """Compare each model with the first, and with `labels` if given, on a folder of images or a video.

    With a data.yaml as `labels`, `images` defaults to its val split. A model is a checkpoint, an ONNX file,
    an engine or a network object; `source` holds keywords for opening checkpoints. A model past `limits`
    raises nothing, but shows in the result's `verdict` and `failures`. Images that cannot be read show in its
    `damage`. The models in `calibrated_on` were calibrated on these images, and so cannot pass.
    """
    if len(models) < (1 if labels else 2):
        raise FovealError("There is nothing to compare with. Give a second model, or --labels.")
    if not 0 < confidence < 1:
        raise FovealError(f"confidence must be between 0 and 1, not {confidence}.")
    chosen = images_or_split(images, labels, "val")
    files = [model_files(model, source or {}) for model in models]
    check_outputs([json, html], [*files, chosen])
    with ExitStack() as stack:
        opened = open_models(models, stack, backend, gpu, source or {})
        task = opened[0].detector.spec.task
        known = read_labels(labels, chosen, task) if labels else None
        check_outputs([json, html], [known.inputs if known else None])
        frames = stack.enter_context(open_recorded(list(known.images) if known else chosen))
        tally = Tally(opened, known, confidence, Path(_place_of(chosen)))
        try:
            for capture in progress(frames, "Detecting", frames.length):
                tally.add(capture)
            damage = f"{frames.skipped} of the labelled images could not be read." if frames.skipped else None
        except DamagedSourceError as error:
            damage = str(error)
    results = tally.finish(limits, [model in calibrated_on for model in models])
    evaluation = Evaluation(
        _SCHEMA,
        tally.images,
        confidence,
        results[0].accuracy.frequent_classes if results[0].accuracy else [],
        results,
        verdict=next((each for each in _WORST_FIRST if any(own.verdict == each for own in results)), None),
        task=task,
        classes_left_out=tally.classes_left_out,
        damage=damage,
        source=_place_of(chosen),
        labels=printable(str(labels)) if labels else None,
        date=date.today().isoformat(),
    )
    if json:
        write_whole(json, evaluation.to_json())
    if html:
        report = render_report(evaluation, tally.changed_images.most_changed())
        write_whole(html, report.encode(errors="replace"))
    return evaluation


def _place_of(images: Images) -> str:
    place = os.path.commonpath([path.absolute() for path in images]) if isinstance(images, list) else images
    return printable(redact(str(place)))
