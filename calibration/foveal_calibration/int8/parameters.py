"""Rounded weights and corrected biases, from one pass of the FP32 model over the images.

Each layer is fitted to the FP32 model's own inputs, so its parameters hold whichever others stay in float.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from foveal.arrays import Floats
from foveal_calibration.int8.layers import Layer
from foveal_calibration.int8.placement import Unit
from foveal_calibration.int8.ranges import Scales, snap
from foveal_calibration.int8.rounding import Correlations, mean_output, sample_patches
from foveal_calibration.int8.subgraph import Subgraph
from foveal_export.graph.graph import Graph

_PATCHES = 12_288  # For each layer, over all images: ten times the widest block of correlations.


@dataclass(frozen=True)
class Weights:
    """`values` lie on the grid of `scales`."""

    values: Floats
    scales: Floats
    bias_correction: Floats


@dataclass(frozen=True)
class Parameters:
    scales: Scales
    weights: dict[Layer, Weights]


def fit_weights(
    graph: Graph, units: Sequence[Unit], scales: Scales, images: Iterable[Floats], count: int
) -> Parameters:
    """Round the weights and correct the biases for these activation scales, on `count` images."""
    producers = graph.producers()
    nodes = {layer: producers[layer.output] for unit in units for layer in unit.layers}
    original = {node.input[1]: graph.constants[node.input[1]] for node in nodes.values()}
    correlations = {
        node.input[1]: Correlations(original[node.input[1]].shape, layer.groups)
        for layer, node in nodes.items()
    }
    # A layer's mean patch as it is, then quantised.
    means = {
        layer: np.zeros((2, original[node.input[1]][0].size * layer.groups)) for layer, node in nodes.items()
    }
    run = Subgraph(graph, dict.fromkeys(layer.input for layer in nodes))
    random, per_image = np.random.default_rng(0), math.ceil(_PATCHES / count)
    for image in images:
        tensors = run({graph.input: image})
        for layer, node in nodes.items():
            kernel = original[node.input[1]].shape[2:]
            patches = sample_patches(tensors[layer.input][0], node, kernel, per_image, random)
            quantised = snap(patches, scales[layer.input])
            correlations[node.input[1]].add(quantised)
            means[layer] += [patches.mean(axis=0) / count, quantised.mean(axis=0) / count]
    rounded = {name: correlations.pop(name).round(values) for name, values in original.items()}
    weights = {}
    for layer, node in nodes.items():
        values, weight_scales = rounded[node.input[1]]
        correction = mean_output(original[node.input[1]], means[layer][0], layer.groups)
        correction -= mean_output(values, means[layer][1], layer.groups)
        weights[layer] = Weights(values, weight_scales, correction.astype(np.float32))
    return Parameters(scales, weights)
