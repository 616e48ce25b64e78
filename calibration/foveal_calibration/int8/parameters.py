"""Scales, rounded weights and corrected biases, from two passes of the FP32 model over the images.

Each layer is fitted to the FP32 model's own inputs, so its parameters hold whichever others stay in float.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from foveal.arrays import Floats
from foveal.errors import FovealError
from foveal_calibration.int8.graph import Graph, Piece, attribute
from foveal_calibration.int8.layers import Layer
from foveal_calibration.int8.placement import ScaleGroup, Unit
from foveal_calibration.int8.ranges import Histogram, scale_for, snap
from foveal_calibration.int8.rounding import Correlations, mean_output, sample_patches
from foveal_calibration.options import Method

_PATCHES = 12_288  # For each layer, over all images: ten times the widest block of correlations.


@dataclass(frozen=True)
class Weights:
    """`values` lie on the grid of `scales`. Layers that share weights have the same `name`."""

    name: str
    values: Floats
    scales: Floats
    bias: Floats


@dataclass(frozen=True)
class Parameters:
    scales: dict[str, Floats]
    weights: dict[Layer, Weights]


def measure_scales(
    graph: Graph, groups: Iterable[ScaleGroup], images: Iterable[Floats], method: Method
) -> dict[str, Floats]:
    """The scale of every tensor in `groups`."""
    histograms = {group: Histogram() for group in groups}
    run = Piece(graph, graph.blank_image(), [name for group in histograms for name in group.sources])
    for image in images:
        tensors = run({graph.input: image})
        for group, histogram in histograms.items():
            for name in group.sources:
                histogram.add(tensors[name])
    scales: dict[str, Floats] = {}
    for group, histogram in histograms.items():
        if not histogram.is_finite:
            raise FovealError(
                f"The FP32 model computes NaN or infinity in {group.sources[0]}. Check the checkpoint."
            )
        scales.update(dict.fromkeys(group.tensors, scale_for(histogram.limit(method))))
    return scales


def fit_weights(
    graph: Graph, units: Sequence[Unit], scales: dict[str, Floats], images: Iterable[Floats], count: int
) -> dict[Layer, Weights]:
    """`count` is the number of `images`."""
    names = {layer: graph.origin(layer.node.input[1]) for unit in units for layer in unit.layers}
    groups = {layer: attribute(layer.node, "group", 1) for layer in names}
    original = {name: graph.constant(name) for name in set(names.values())}
    correlations = {name: Correlations(original[name].shape, groups[layer]) for layer, name in names.items()}
    # Over a layer's patches: their sum as they are, their sum once quantised, and their number.
    sums = {layer: np.zeros((3, original[name][0].size * groups[layer])) for layer, name in names.items()}
    run = Piece(graph, graph.blank_image(), list(dict.fromkeys(layer.input for layer in names)))
    random = np.random.default_rng(0)
    for image in images:
        tensors = run({graph.input: image})
        for layer, name in names.items():
            kernel = original[name].shape[2:]
            patches = sample_patches(
                tensors[layer.input][0], layer.node, kernel, -(-_PATCHES // count), random
            )
            snapped = snap(patches, scales[layer.input])
            correlations[name].add(snapped)
            sums[layer][:2] += patches.sum(axis=0), snapped.sum(axis=0)
            sums[layer][2] += len(patches)
    rounded = {name: correlations.pop(name).round(values) for name, values in original.items()}
    fitted = {}
    for layer, name in names.items():
        exact, quantised = sums[layer][:2] / sums[layer][2]
        values, weight_scales = rounded[name]
        bias = mean_output(original[name], exact, groups[layer]) - mean_output(
            values, quantised, groups[layer]
        )
        if any(layer.node.input[2:]):
            bias += graph.constant(layer.node.input[2])
        fitted[layer] = Weights(name, values, weight_scales, bias.astype(np.float32))
    return fitted
