"""Statistics of the FP32 model's activations, from one pass over the images."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from foveal.arrays import Floats
from foveal.errors import FovealError
from foveal_calibration.int8.placement import ScaleGroup
from foveal_calibration.int8.ranges import Histogram, Scales, scale_for
from foveal_calibration.int8.subgraph import Subgraph
from foveal_calibration.options import Method
from foveal_export.graph.graph import Graph

_BLOCK_SIDE = 4
_BLOCKS_PER_TENSOR = 32_768  # Over all its channels, so that the few channels of early layers get more.
_BLOCKS_PER_CHANNEL = (128, 2048)  # The fewest and the most.
_BLOCKS_PER_IMAGE = 16  # At most.
_MOST_PEAKS = 128  # With more images than this, several share a row of peaks.
# An error that is the same across a block, as in a flat region, survives later layers. Noise averages out.
_FLAT_ERROR_WEIGHT = 8
_TAIL_BINS = 20


class ChannelStatistics:
    """For each channel of one tensor, its extremes in each image, and small blocks of its values.

    `stride` is how many of the image's pixels lie between two of the tensor's.
    """

    def __init__(self, shape: tuple[int, ...], image_count: int, stride: float) -> None:
        self.stride = stride
        self._shape = shape[1:] if len(shape) == 4 else (1, 1, math.prod(shape))
        channels = self._shape[0]
        self.values_per_channel = image_count * math.prod(self._shape[1:])
        self._image_count, self._seen = image_count, 0
        # The largest value and the negated least one, neither below 0, as images x 2 x channels.
        self.peaks = np.zeros((min(image_count, _MOST_PEAKS), 2, channels), np.float32)
        block_count = min(
            np.clip(_BLOCKS_PER_TENSOR // channels, *_BLOCKS_PER_CHANNEL), _BLOCKS_PER_IMAGE * image_count
        )
        self._blocks = np.zeros((channels, _BLOCK_SIDE**2, block_count), np.float32)

    def add(self, tensor: Floats, random: np.random.Generator) -> None:
        tensor = tensor.reshape(self._shape)
        peaks = self.peaks[self._seen % len(self.peaks)]
        np.maximum(peaks, [tensor.max(axis=(1, 2)), -tensor.min(axis=(1, 2))], out=peaks)
        start, end = (self._blocks.shape[2] * (self._seen + step) // self._image_count for step in (0, 1))
        rows, columns = (
            (random.integers(max(side - _BLOCK_SIDE, 0) + 1, size=end - start) + offsets[:, None]) % side
            for side, offsets in zip(
                self._shape[1:], divmod(np.arange(_BLOCK_SIDE**2), _BLOCK_SIDE), strict=True
            )
        )
        self._blocks[:, :, start:end] = tensor[:, rows, columns]
        self._seen += 1

    def tails(self) -> tuple[Floats, Floats]:
        """Return the sampled values in bins that narrow towards both ends, and each bin's share of them.

        The values are bins x 2 x channels: the upper half, and the negated lower half.
        """
        values = np.sort(self._blocks.reshape(len(self._blocks), -1))
        half = values.shape[1] // 2
        edges = np.r_[0, np.unique(np.geomspace(1, half, _TAIL_BINS).round().astype(int))]
        sums = np.add.reduceat(np.stack([values[:, : -half - 1 : -1], -values[:, :half]]), edges[:-1], axis=2)
        counts = np.diff(edges).astype(np.float32)
        return (sums / counts).transpose(2, 0, 1), counts / values.shape[1]

    def mean_error(self, steps: Floats) -> Floats:
        """Return each channel's mean error when it is rounded to its one of `steps`."""
        mean: Floats = self._errors(steps).mean(axis=(1, 2)) * steps
        return mean

    def rounding_cost(self, steps: Floats) -> Floats:
        """Return each channel's squared rounding error, less the mean that a corrected bias removes."""
        errors = self._errors(steps)
        of_blocks = errors.mean(axis=1)
        variance = np.einsum("cvb,cvb->c", errors, errors) / errors[0].size - of_blocks.mean(axis=1) ** 2
        cost: Floats = (variance + _FLAT_ERROR_WEIGHT * of_blocks.var(axis=1)) * steps**2
        return cost

    def _errors(self, steps: Floats) -> Floats:
        exact = self._blocks / steps[:, None, None]
        errors: Floats = np.rint(exact)
        errors -= exact
        return errors


class Activations:
    """A histogram for each group, and statistics for each of its source tensors, over `count` images."""

    def __init__(
        self, graph: Graph, groups: Sequence[ScaleGroup], images: Iterable[Floats], count: int
    ) -> None:
        self.histograms = {group: Histogram() for group in groups}
        width = graph.shape(graph.input)[-1]
        self.channels = {
            name: ChannelStatistics(graph.shape(name), count, width / graph.shape(name)[-1])
            for group in groups
            for name in group.sources
        }
        run, random = Subgraph(graph, self.channels), np.random.default_rng(0)
        for image in images:
            tensors = run({graph.input: image})
            for group, histogram in self.histograms.items():
                for name in group.sources:
                    histogram.add(tensors[name])
                    self.channels[name].add(tensors[name], random)
        for group, histogram in self.histograms.items():
            if not histogram.is_finite:
                raise FovealError(
                    f"The FP32 model computes NaN or infinity in {group.sources[0]}. Check the checkpoint."
                )

    def scales(self, groups: Iterable[ScaleGroup], method: Method, widening: float = 1) -> Scales:
        """Return the scale of every tensor in the groups. No range is widened past the largest value seen."""
        scales: Scales = {}
        for group in groups:
            histogram = self.histograms[group]
            limit = min(histogram.limit(method) * widening, histogram.limit("max"))
            scales |= dict.fromkeys(group.tensors, scale_for(limit))
        return scales
