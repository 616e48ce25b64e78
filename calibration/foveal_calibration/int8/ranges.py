"""Activation ranges from streamed histograms."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from foveal.arrays import Array, Floats
from foveal_calibration.options import Method

Scales = dict[str, Floats]

LARGEST = 127
_PERCENTILE = 99.999
_SMALLEST_SCALE = 2.0**-23
_ENTROPY_BINS = 2048

# A bin is the upper half of a float32's bits, less the sign. Bins are under 0.8% wide at every magnitude, so
# no range has to be known in advance, and the order of the images does not matter.
_BINS = 1 << 15
_FINITE_BINS = 0x7F80
_EDGES = (np.arange(_FINITE_BINS, dtype=np.uint32) << 16).view(np.float32).astype(np.float64)
_EXACT_COUNTS = 1 << 24  # OpenCV returns counts as float32.


@dataclass(frozen=True)
class Ranges:
    """The scale of each tensor, and any gains of channel ids and shifts of its channels, which come first."""

    scales: Scales = field(default_factory=dict)
    gains: dict[int, float] = field(default_factory=dict)
    shifts: dict[str, Floats] = field(default_factory=dict)

    def __or__(self, other: "Ranges") -> "Ranges":
        return Ranges(self.scales | other.scales, self.gains | other.gains, self.shifts | other.shifts)


class Histogram:
    """Counts the absolute values of a tensor, over any number of images."""

    def __init__(self) -> None:
        self._counts = np.zeros(_BINS)
        self._peak = 0.0

    def add(self, values: Floats) -> None:
        flat = np.ascontiguousarray(values, np.float32).ravel()
        self._peak = max(self._peak, float(flat.max()), -float(flat.min()))
        for start in range(0, flat.size, _EXACT_COUNTS):
            halves = flat[start : start + _EXACT_COUNTS].view(np.uint16).reshape(1, -1, 2)
            counts = cv2.calcHist([halves], [1], None, [2 * _BINS], [0, 2 * _BINS])
            self._counts += counts.reshape(2, _BINS).sum(axis=0)

    @property
    def is_finite(self) -> bool:
        return not self._counts[_FINITE_BINS - 1 :].any()

    def limit(self, method: Method) -> float:
        """Return the absolute value that becomes 127."""
        bins = np.flatnonzero(self._counts[1:]) + 1  # Zeros are exact at any scale.
        if not len(bins):
            return 1.0
        counts, low, high = self._counts[bins], _EDGES[bins], np.minimum(_EDGES[bins + 1], self._peak)
        if method == "mse":
            return _least_squares_limit((low + high) / 2, counts, self._peak)
        if method == "entropy":
            return _least_divergence_limit(low, high, counts)
        if method == "percentile":
            return float(high[np.searchsorted(np.cumsum(counts), counts.sum() * _PERCENTILE / 100)])
        return self._peak


def _least_squares_limit(values: Array, counts: Array, peak: float) -> float:
    limits = peak * np.geomspace(1, 1 / 64, 256)[:, None]
    step = limits / LARGEST
    rounding = np.where(values < step / 2, values**2, step**2 / 12)
    errors = np.where(values > limits, (values - limits) ** 2 + rounding, rounding)
    return float(limits[np.argmin(errors @ counts), 0])


def _least_divergence_limit(low: Array, high: Array, counts: Array) -> float:
    """Return the limit at which 128 levels have the least KL divergence from the clipped values."""
    edges = np.linspace(0, high[-1], _ENTROPY_BINS + 1)
    below = np.cumsum(counts)
    knots, totals = np.column_stack([low, high]).ravel(), np.column_stack([below - counts, below]).ravel()
    even = np.diff(np.interp(edges, knots, totals))
    even[-1] += below[-1] - even.sum()

    def divergence(length: int) -> float:
        clipped = even[:length].copy()
        clipped[-1] += even[length:].sum()
        filled = clipped > 0
        levels = (np.arange(length) * (LARGEST + 1) // length)[filled]
        coarse = np.bincount(levels, even[:length][filled])[levels] / np.bincount(levels)[levels]
        if not coarse.all():
            return np.inf
        shares = clipped[filled] / clipped.sum()
        return float(shares @ np.log(shares * coarse.sum() / coarse))

    return float(edges[min(range(_ENTROPY_BINS, LARGEST, -8), key=divergence)])


def scale_for(limit: Array | float) -> Floats:
    """Return the scale for a limit, rounded up to an FP16 value so that FP32 and FP16 builds agree."""
    exact = np.maximum(np.asarray(limit, np.float32) / LARGEST, _SMALLEST_SCALE)
    half = exact.astype(np.float16)
    return np.where(half < exact, np.nextafter(half, np.float16("inf")), half).astype(np.float32)


def snap(values: Floats, scale: Floats) -> Floats:
    """Return what QuantizeLinear and then DequantizeLinear give."""
    snapped: Floats = np.clip(np.rint(values / scale), -LARGEST - 1, LARGEST) * scale
    return snapped
