"""Which limits a model is past."""

from collections.abc import Iterator

from foveal_calibration.evaluation.results import Accuracy, Agreement
from foveal_calibration.options import Limits


def failures(accuracy: Accuracy | None, agreement: Agreement, limits: Limits) -> Iterator[str]:
    if accuracy and (change := accuracy.frequent_ap_change) and -change.value > limits.max_loss:
        yield f"it loses {-change.value:.2f} AP, and --max-loss is {limits.max_loss:g}."
    if agreement.matched is None:
        yield "neither model detects anything, so nothing shows that they agree. Give other images."
    elif (matched := agreement.matched.value) < limits.min_agreement:
        yield f"{matched:.3f} of the boxes agree, and --min-agreement is {limits.min_agreement:g}."
    if (shift := agreement.score_shift) and abs(shift.value) > limits.max_score_shift:
        yield f"scores shift by {shift.value:+.4f}, and --max-score-shift is {limits.max_score_shift:g}."
    if (moved := agreement.box_shift) and moved > limits.max_box_shift:
        yield f"boxes shift by {moved:.4f} of their size, and --max-box-shift is {limits.max_box_shift:g}."
