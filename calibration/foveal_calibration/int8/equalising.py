"""Chooses a gain and a shift for each channel, so that channels of any size all fill one INT8 range.

A gain sets the channel's own step. Where the step is coarse, it also matters that the channel's commonest
values, such as those of flat regions, land on the grid. So many gains are tried on real values.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from foveal.arrays import Array, Floats
from foveal_calibration.int8.activations import ChannelStatistics
from foveal_calibration.int8.placement import ScaleGroup
from foveal_calibration.int8.ranges import LARGEST, Ranges, Scales, scale_for

_FIRST_STRENGTH = 0.8
_LARGEST_FIRST_GAIN = 128
_TRIED_GAINS = np.geomspace(0.3, 2.9, 44)  # As multiples of a channel's first gain.
_SHIFTS = np.array([0, 32, 64, 80, 96, 112, 120], np.float32)  # In steps.
_ROOM = np.stack([LARGEST + _SHIFTS, LARGEST + 1 - _SHIFTS], axis=1)  # Steps above and below a shifted zero.
_MOST_PEAKS = 24  # Of each channel. Where more are clipped, so are its sampled values.
# How many times a clipped value counts against a rounded one. Large values mostly lie on the objects.
_SAMPLE_WEIGHT, _PEAK_WEIGHT, _UNSEEN_PEAK_WEIGHT = 20, 12, 0.3
# Below this stride the large values are edges anywhere in the picture, so clipping what was seen costs less.
_OBJECT_STRIDE, _EDGE_WEIGHT = 6, 0.1
_TINY = 1e-20


class GainSearch:
    """Tries gains and shifts for the sources of some groups. `ids` and `shiftable` have one per channel."""

    def __init__(
        self,
        groups: Sequence[ScaleGroup],
        ids: Mapping[str, Array],
        statistics: Mapping[str, ChannelStatistics],
        shiftable: Mapping[str, Array],
    ) -> None:
        names = [name for group in groups for name in group.sources]
        self._ids = np.unique(np.concatenate([ids[name] for name in names]))
        self._places = places = {name: np.searchsorted(self._ids, ids[name]) for name in names}
        barred = {name: np.where(shiftable[name] | (_SHIFTS[:, None] == 0), 0, np.inf) for name in names}
        needed = {name: (statistics[name].peaks.max(axis=0) / _ROOM[..., None]).max(axis=1) for name in names}
        least_steps = {name: (needed[name] + barred[name]).min(axis=0) for name in names}

        reached = np.zeros(len(self._ids))
        for group in groups:
            top = max(least_steps[name].max() for name in group.sources) or 1
            for name in group.sources:
                np.maximum.at(reached, places[name], least_steps[name] / top)
        first = np.minimum(np.where(reached, reached, 1) ** -_FIRST_STRENGTH, _LARGEST_FIRST_GAIN)
        self._gains = (first * _TRIED_GAINS[:, None]).astype(np.float16).astype(np.float32)

        self._scales: Scales = {}
        for group in groups:
            step = max((least_steps[name] * first[places[name]]).max() for name in group.sources)
            self._scales |= dict.fromkeys(group.tensors, scale_for(LARGEST * step or 1))

        # Mean squared errors, as shifts x gains x channels.
        self._clipping, self._other_errors = {}, {}
        for name, place in places.items():
            own, steps = statistics[name], self._scales[name] / self._gains[:, place]
            self._clipping[name] = _seen_clipping(own, steps)
            rounding = np.stack([own.rounding_cost(each) for each in steps])
            self._other_errors[name] = rounding + _unseen_clipping(own, steps) + barred[name][:, None]

    def best(self, caution: float) -> Ranges:
        """Return the ranges with the least error. Clipping what was seen counts `caution` times."""
        errors, shifts = np.zeros(self._gains.shape), {}
        for name, place in self._places.items():
            own = self._other_errors[name] + caution * self._clipping[name]
            np.add.at(errors.T, place, own.min(axis=0).T)
            shifts[name] = -self._scales[name] * _SHIFTS[own.argmin(axis=0)]
        best = errors.argmin(axis=0)
        shifts = {
            name: shifts[name][best[place], np.arange(len(place))] for name, place in self._places.items()
        }
        gains = self._gains[best, np.arange(len(self._ids))]
        return Ranges(
            self._scales,
            dict(zip(self._ids.tolist(), gains.tolist(), strict=True)),
            {name: shift for name, shift in shifts.items() if shift.any()},
        )


def _seen_clipping(statistics: ChannelStatistics, steps: Floats) -> Floats:
    """Return the cost of clipping the sampled values and each image's peaks."""
    samples, shares = statistics.tails()
    peaks = np.sort(statistics.peaks, axis=0)[-_MOST_PEAKS:]
    weights = np.r_[
        _SAMPLE_WEIGHT * shares, np.full(len(peaks), _PEAK_WEIGHT / statistics.values_per_channel)
    ]
    weights *= _EDGE_WEIGHT if statistics.stride < _OBJECT_STRIDE else 1
    return _clipping(np.concatenate([samples, peaks]), weights.astype(np.float32), steps)


def _unseen_clipping(statistics: ChannelStatistics, steps: Floats) -> Floats:
    """Return the cost of clipping the peaks that each channel may have in one more image.

    A channel whose peak is much the same in every image will not go far beyond it. One that is quiet in most
    images responds to something rare, which may drive it as far as any channel of its tensor.
    """
    largest, usual = statistics.peaks.max(axis=0), np.median(statistics.peaks, axis=0)
    top = largest.max(axis=1, keepdims=True) + _TINY
    steadiness = usual / (largest + _TINY)
    peaks = np.maximum(top * (largest / top) ** steadiness, 2 * largest - usual)
    weight = np.array([_UNSEEN_PEAK_WEIGHT / statistics.values_per_channel], np.float32)
    return _clipping(peaks[None], weight, steps)


def _clipping(values: Floats, weights: Floats, steps: Floats) -> Floats:
    """Return the weighted sum of what clipping cuts from N x 2 x channels `values`, squared."""
    errors = []
    for room in _ROOM:
        excess = np.maximum(values[:, :, None] - room[:, None, None] * steps, 0)
        errors.append(np.einsum("n,nsgc,nsgc->gc", weights, excess, excess))
    return np.stack(errors)
