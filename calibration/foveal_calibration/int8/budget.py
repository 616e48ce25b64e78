"""Chooses the units that go to INT8 within an accuracy budget."""

import logging
from collections.abc import Callable, Mapping

import onnx

from foveal.errors import FovealError
from foveal_calibration.int8.judges import Judge, Verdict
from foveal_calibration.int8.placement import Unit
from foveal_calibration.int8.search import best_choices, cheapest_passing

# AP ignores a shift of all scores, but a fixed threshold does not: 0.01 goes with the default of 0.3 AP.
_SCORE_SHIFT_PER_AP = 0.01 / 0.3

log = logging.getLogger("foveal")


def choose_units(
    harms: Mapping[Unit, float],
    shares: Mapping[Unit, float],
    quantise: Callable[[list[Unit]], onnx.ModelProto],
    judge: Judge,
    *,
    max_loss: float,
    min_share: float,
) -> tuple[list[Unit], Verdict]:
    """The units to quantise, and what the judge says of them."""
    units = list(harms)
    choices = best_choices(
        list(harms.values()), [shares[unit] for unit in units], sum(shares.values()) - min_share
    )
    kept = [[unit for index, unit in enumerate(units) if index not in floats] for floats in choices]
    kept = [choice for choice in kept if choice]
    max_shift = max(0.01, max_loss * _SCORE_SHIFT_PER_AP)
    lost = "lost" if judge.kind == "labels" else "lost by estimate"
    verdicts: dict[int, Verdict] = {}

    def share_of(index: int) -> float:
        return sum(shares[unit] for unit in kept[index])

    def budget_used(verdict: Verdict) -> float:
        return max(verdict.loss / max_loss, abs(verdict.score_shift) / max_shift)

    def describe(index: int) -> str:
        loss, shift = verdicts[index]
        return f"{share_of(index):.1%} in INT8, {loss:.2f} AP is {lost} and scores move by {shift:+.4f}"

    def trial(index: int) -> float:
        verdicts[index] = judge(quantise(kept[index]), f"Judging {share_of(index):.1%} in INT8")
        log.info("With %s.", describe(index))
        return budget_used(verdicts[index])

    chosen = cheapest_passing([sum(harms[unit] for unit in choice) for choice in kept], trial)
    if not budget_used(verdicts[chosen]) <= 1:
        raise FovealError(
            f"The budget of {max_loss:g} AP and {max_shift:.2g} in score cannot be met with {min_share:.0%} "
            f"of the work in INT8. Even with {describe(chosen)}. No model was written. Build this model in "
            "FP16, raise --max-loss, lower --min-int8-share, or give more images like the camera's."
        )
    return kept[chosen], verdicts[chosen]
