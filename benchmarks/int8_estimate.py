"""Whether the label-free estimate tracks measured mAP loss, over models that are quantised well and badly."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import DATA, print_table

from foveal.cpu.postprocess import Postprocessor
from foveal.networks.onnx_runtime import OnnxCpuNetwork
from foveal.sources.images import ImageSource
from foveal.spec.fitting import fit
from foveal.spec.onnx_files import load_model
from foveal.spec.settings import Settings
from foveal_calibration.datasets.labels import GroundTruth, read_labels
from foveal_calibration.datasets.names import match_names
from foveal_calibration.datasets.samples import collect_samples
from foveal_calibration.evaluation.average_precision import Scorer, class_ap
from foveal_calibration.int8.activations import Activations
from foveal_calibration.int8.drift import Baseline, Drift
from foveal_calibration.int8.layers import find_layers
from foveal_calibration.int8.parameters import Parameters, Weights, fit_weights
from foveal_calibration.int8.placement import find_units, groups_of
from foveal_calibration.int8.qdq import with_qdq
from foveal_calibration.int8.ranges import scale_for, snap
from foveal_export.graph.graph import Graph

# The method of the ranges, a factor on them, whether weights are fitted, and how many units start in float.
RECIPES = {
    "good": ("mse", 1.15, True, 4),
    "all-int8": ("mse", 1.15, True, 0),
    "clipped": ("mse", 0.8, False, 4),
    "max": ("max", 1, False, 0),
    "coarse": ("max", 1.6, True, 4),
}


def nearest_weights(graph, layer):
    values = graph.constants[layer.node.input[1]]
    scales = scale_for(np.abs(values).max(axis=(1, 2, 3)))
    return Weights(snap(values, scales[:, None, None, None]), scales, np.zeros_like(scales))


def quantised_models(model, samples, recipes):
    graph = Graph.from_model(model)
    units = find_units(graph, find_layers(graph))
    histograms = Activations(graph, groups_of(units), samples, len(samples)).histograms

    def scales(method, factor):
        limits = {group: histogram.limit(method) * factor for group, histogram in histograms.items()}
        return {name: scale_for(limit) for group, limit in limits.items() for name in group.tensors}

    fitted = fit_weights(graph, units, scales(*RECIPES["good"][:2]), samples, len(samples)).weights
    nearest = {layer: nearest_weights(graph, layer) for layer in fitted}
    for method, factor, is_fitted, first in map(RECIPES.get, recipes):
        parameters = Parameters(scales(method, factor), fitted if is_fitted else nearest)
        quantised = with_qdq(graph, units[first:], parameters).to_model(any_batch=True)
        quantised.metadata_props.extend(model.metadata_props)
        yield quantised


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an FP32 ONNX file of a COCO detector")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    arguments = parser.parse_args()
    model, spec = load_model(arguments.model)
    with tempfile.TemporaryDirectory() as folder:
        samples = collect_samples(DATA / "coco" / "calibration", spec.input, Path(folder, "images"), 300, 0)
        models = [model, *quantised_models(model, samples.split()[0], arguments.recipes)]
    networks = [OnnxCpuNetwork(each.SerializeToString()) for each in models]
    labels = read_labels(DATA / "coco" / "train.json", DATA / "coco" / "train")
    positions = {name: index for index, name in enumerate(labels.names)}
    classes = np.vectorize(match_names(spec.names, labels.names).get, otypes=[np.int32])
    postprocess, settings = Postprocessor(spec, 100), Settings(0.003, 0.6, multi_label=True)
    truths, drifts, found = [], [], []
    for capture in ImageSource(list(labels.images)):
        image, placement = fit(capture.frame, spec.input)
        outputs = [network(image[None]) for network in networks]
        truths.append(GroundTruth.of(labels.boxes_in(capture), positions))
        drifts.append(list(map(Baseline(spec, outputs[0]).compare, outputs[1:])))
        boxes = [postprocess(each, placement, settings) for each in outputs]
        found.append([replace(each, class_ids=classes(each.class_ids)) for each in boxes])
    scorer = Scorer(truths, len(positions))
    exact, *others = (
        class_ap(scorer.precision(scorer.index(each)))[scorer.frequent].mean()
        for each in zip(*found, strict=True)
    )
    rows = [
        (recipe, f"{Drift.total(drift).ap_loss:.2f}", f"{exact - ap:.2f}")
        for recipe, drift, ap in zip(arguments.recipes, zip(*drifts, strict=True), others, strict=True)
    ]
    print_table(["Recipe", "Estimated loss", "Measured loss"], rows)


if __name__ == "__main__":
    main()
