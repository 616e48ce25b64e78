"""95% intervals over images. The objects of one image tend to fail together, so images are the samples."""

from collections.abc import Sequence

import numpy as np

from foveal.arrays import Array
from foveal_calibration.evaluation.results import Estimate

FEWEST_IMAGES = 10  # With fewer, the images' spread says too little to give an interval.


def student_t(samples: int) -> float:
    """Return how many standard errors a 95% interval spans on each side, for 10 samples or more."""
    return 1.96 + 2.38 / (samples - 1) + 3 / (samples - 1) ** 2


def unseen_loss(score: float, objects: int) -> float:
    """Return how much of a score may be lost to failures that none of these objects happened to show.

    This is the rule of three: what happened to none of N objects may still happen to 3 in N.
    """
    return float(3 * score / objects)


def ratio(parts: Sequence[float], wholes: Sequence[float], *, skewed: bool = True) -> Estimate | None:
    """Return the sum of `parts` over that of `wholes`, with its interval. Each entry is one image.

    Errors are often `skewed`: most are small and a few large. The margin is then the interval's longer side.
    """
    part, whole = np.array(parts, float), np.array(wholes, float)
    if not whole.any():
        return None
    value = float(part.sum() / whole.sum())
    if (count := int(np.count_nonzero(whole))) < FEWEST_IMAGES:
        return Estimate(value, None)
    # The jackknife: a crowded image pulls the ratio towards itself, which hides its own error.
    pulls = (part.sum() - part) / (whole.sum() - whole) - value
    squares, reach = np.square(pulls).sum(), student_t(count)
    if skewed and squares:  # The first term of the Cornish-Fisher expansion.
        reach += abs((pulls**3).sum()) / squares**1.5 * (2 * reach**2 + 1) / 6
    return Estimate(value, float(reach * np.sqrt(squares * (count - 1) / count)))


def share(parts: Sequence[int], wholes: Sequence[int]) -> Estimate | None:
    """Return a ratio of counts. Its margin is the longer side of Wilson's interval, so it is never 0."""
    found = ratio(parts, wholes, skewed=False)
    if found is None or found.margin is None:
        return found
    spread, factor = found.value * (1 - found.value), student_t(int(np.count_nonzero(wholes))) ** 2
    # The number of independent objects that would give the same margin.
    objects = min(sum(wholes), factor * spread / found.margin**2 if spread and found.margin else np.inf)
    centre = (found.value * objects + factor / 2) / (objects + factor)
    reach = np.sqrt(factor * (objects * spread + factor / 4)) / (objects + factor)
    return Estimate(found.value, float(abs(centre - found.value) + reach))


def median(images: Sequence[Array]) -> Estimate | None:
    """Return the median of all images' values. Its margin is the longer side of Woodruff's interval."""
    if not len(values := np.concatenate(images)):
        return None
    middle, counts = float(np.median(values)), [len(own) for own in images]
    below = ratio(
        [float((own < middle).sum() + (own == middle).sum() / 2) for own in images], counts, skewed=False
    )
    if below is None or below.margin is None:
        return Estimate(middle, None)
    ends = np.quantile(values, np.clip([0.5 - below.margin, 0.5 + below.margin], 0, 1))
    return Estimate(middle, float(np.abs(ends - middle).max()))
