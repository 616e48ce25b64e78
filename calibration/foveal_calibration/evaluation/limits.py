"""Holds a model's figures against the limits, and says whether the images are enough to tell."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import structs

from foveal_calibration.evaluation.intervals import FEWEST_IMAGES, unseen_loss
from foveal_calibration.evaluation.results import Accuracy, Check, Estimate, ModelResult, Verdict
from foveal_calibration.evaluation.shapes import METRIC_OF_TASK, ShapeMetric
from foveal_calibration.options import Limits

LEAST_USEFUL_AP = 1.0  # Labels that belong to other images score a few tenths by chance.

_MOST_IMAGES_NEEDED = 100_000


class Measure(NamedTuple):
    """A kind of figure that has a limit. `past` words a figure that is past it, and `form` formats one."""

    option: str
    past: str
    form: str
    least: bool = False  # The limit is the least that is allowed.
    signed: bool = False  # The limit holds in both directions.


LOSS = Measure("--max-loss", "it loses {} {name}", ".2f")
AGREEMENT = Measure("--min-agreement", "{} of the boxes agree", ".3f", least=True)
MEASURES = {
    measure.option: measure
    for measure in (
        LOSS,
        AGREEMENT,
        Measure("--max-score-shift", "scores shift by {}", "+.4f", signed=True),
        Measure("--max-box-shift", "boxes shift by {} of their size", ".4f"),
        *(Measure(each.option, "{name} is {}", ".3f", least=True) for each in METRIC_OF_TASK.values()),
    )
}


def explain_low_ap(model: str, ap: float, name: str = "mAP") -> str:
    return (
        f"{model} scores only {ap:.2f} {_in_sentence(name)} on these labels, so a small loss of mAP proves "
        "nothing. Check that they belong to these images and have the right class names, or leave out "
        "--labels."
    )


def check_limit(
    name: str, measure: Measure, figure: Estimate, limit: float, images: int, least_margin: float = 0
) -> Check:
    """Return a figure's verdict: proven only if its whole interval lies on one side of the limit.

    `least_margin` is the margin that these images would leave even if the models did not differ on them.
    """
    value, margin = abs(figure.value) if measure.signed else figure.value, figure.margin
    room = value - limit if measure.least else limit - value
    verdict: Verdict = "not proven"
    needed = None
    if margin is not None and (room >= margin or room < -margin):
        verdict = "passed" if room >= 0 else "failed"
    elif margin is not None and room:
        # A margin shrinks with the root of the number of images, and the least one with the number itself.
        growth = abs(margin / room) ** (1 if math.isclose(margin, least_margin) else 2)
        # A share's also depends on where it ends.
        if measure is AGREEMENT and room > 0 and value - margin > 0:
            growth *= limit * (1 - limit) / ((value - margin) * (1 - value + margin))
        if (count := images * growth) <= _MOST_IMAGES_NEEDED:
            step = 10 ** max(1, math.floor(math.log10(max(count, 1))) - 1)
            needed = step * (math.floor(max(count, images) / step) + 1)
    return Check(name, measure.option, limit, figure, room >= 0, verdict, needed)


def images_to_tell(check: Check) -> str:
    """Return what it would take to settle a check that is not proven."""
    if check.figure.margin is None:
        return f"it takes at least {FEWEST_IMAGES} images with objects to give an interval"
    if check.images_needed is None:
        return "the figure is too near the limit for more images to tell"
    return f"about {check.images_needed:,} images would tell"


def judged(
    model: ModelResult,
    metric: ShapeMetric | None,
    limits: Limits,
    images: int,
    *,
    calibrated_on: bool,
    video: bool,
) -> ModelResult:
    """Return `model` with its verdict. It cannot pass on a `video`, or on images it was `calibrated_on`."""
    checks = list(_loss_checks(model, metric, limits.max_loss, images))
    for name, option, figure in _figures(model, metric):
        limit = getattr(limits, option.removeprefix("--").replace("-", "_"))
        if figure and limit != (0 if MEASURES[option].least else math.inf):
            checks.append(check_limit(name, MEASURES[option], figure, limit, images))
    flaws = list(_flaws(model, metric, limits))
    failures = [f"{_worded(check)}." for check in checks if not check.within] + flaws
    doubts = [
        f"{check.name} is {shown(check.figure, MEASURES[check.option].form)}, and {check.option} is "
        f"{check.limit:g}: {images_to_tell(check)}."
        for check in checks
        if check.verdict == "not proven"
    ]
    if calibrated_on:
        doubts.append("It was calibrated on these images, which flatters it. Give others with --val.")
    if video:
        doubts.append("A video's frames repeat the same objects. To prove a limit, give a folder of scenes.")
    failed = flaws or any(check.verdict == "failed" for check in checks)
    verdict = "failed" if failed else "not proven" if doubts else "passed"
    return structs.replace(model, failures=failures, verdict=verdict, checks=checks, doubts=doubts)


def shown(estimate: Estimate | None, form: str) -> str:
    if estimate is None:
        return ""
    margin = "" if estimate.margin is None else f" +/- {estimate.margin:{form.lstrip('+')}}"
    value = float(format(estimate.value, form)) + 0  # Without the sign of a negative zero.
    return f"{value:{form}}{margin}"


def _accuracies(model: ModelResult, metric: ShapeMetric | None) -> Iterator[tuple[str, Accuracy, Estimate]]:
    """Yield each kind of mAP that was measured: its name, the model's accuracy, and its change."""
    for name, accuracy in ("mAP", model.accuracy), (metric.ap_name if metric else "", model.shape_accuracy):
        if accuracy and accuracy.frequent_ap_change:
            yield name, accuracy, accuracy.frequent_ap_change


def _loss_checks(
    model: ModelResult, metric: ShapeMetric | None, limit: float, images: int
) -> Iterator[Check]:
    for name, accuracy, change in _accuracies(model, metric):
        if (first_ap := accuracy.frequent_ap - change.value) < LEAST_USEFUL_AP or math.isinf(limit):
            continue
        boxes = sum(each.boxes for each in accuracy.classes if each.name in accuracy.frequent_classes)
        check = check_limit(f"{name} loss", LOSS, _loss(change), limit, images, unseen_loss(first_ap, boxes))
        yield check
        # Rare classes are too noisy to prove a pass on, but a loss that is proven over all classes counts.
        if check.verdict != "failed" and accuracy.ap_change:
            check = check_limit(f"All-class {name} loss", LOSS, _loss(accuracy.ap_change), limit, images)
            if check.verdict == "failed":
                yield check


def _loss(change: Estimate) -> Estimate:
    return Estimate(0 - change.value, change.margin)  # Without a negative zero.


def _figures(model: ModelResult, metric: ShapeMetric | None) -> Iterator[tuple[str, str, Estimate | None]]:
    """Yield each figure of agreement: its name, the option that limits it, and the figure."""
    if not (agreement := model.agreement):
        return
    yield "Box agreement", AGREEMENT.option, agreement.matched
    yield "Score shift", "--max-score-shift", agreement.score_shift
    if agreement.box_shift is not None:
        yield "Box shift", "--max-box-shift", Estimate(agreement.box_shift, agreement.box_shift_margin)
    if metric:
        yield metric.similarity_name, metric.option, agreement.shape_similarity


def _flaws(model: ModelResult, metric: ShapeMetric | None, limits: Limits) -> Iterator[str]:
    """Yield the reasons why the comparison itself shows nothing."""
    for name, accuracy, change in _accuracies(model, metric):
        if (first_ap := accuracy.frequent_ap - change.value) < LEAST_USEFUL_AP and math.isfinite(
            limits.max_loss
        ):
            yield explain_low_ap("the first model", first_ap, name)
            break
    if not (agreement := model.agreement) or not agreement.matched:
        yield "neither model detects anything, so nothing shows that they agree. Give other images."
    elif metric and agreement.mean_iou and not agreement.shape_similarity:
        yield f"it does not give the first model's {metric.noun}. To compare boxes alone, use --no-limits."


def _in_sentence(name: str) -> str:
    return name[0].lower() + name[1:]


def _worded(check: Check) -> str:
    measure = MEASURES[check.option]
    figure = format(check.figure.value, measure.form)
    past = measure.past.format(figure, name=_in_sentence(check.name.removesuffix(" loss")))
    return f"{past}, and {check.option} is {check.limit:g}"
