"""Raw head outputs to ranked candidates. Only the anchors that pass the threshold are decoded."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from foveal.arrays import Array, Floats
from foveal.spec import Deltas, Distances, Level, ModelSpec, View
from foveal.thresholds import Thresholds


class Candidates(NamedTuple):
    """Parallel arrays in tie order: level, anchor, row, column, class. Boxes are in input pixels."""

    boxes: Floats
    ranks: Floats
    classes: Array
    levels: Array

    def take(self, rows: Array) -> "Candidates":
        return Candidates(*(column[rows] for column in self))


def sigmoid(values: Floats) -> Floats:
    with np.errstate(over="ignore"):
        result: Floats = 1 / (1 + np.exp(-values))
    return result


def find_candidates(
    outputs: Mapping[str, Array], spec: ModelSpec, reported: Array, thresholds: Thresholds
) -> Candidates:
    """Candidates of one image. `reported` lists the class channels that have a label."""
    floor = np.float32(thresholds.rank_floor(spec))
    found = [Candidates(np.empty((0, 4), np.float32), np.empty(0, np.float32), reported[:0], reported[:0])]
    with np.errstate(all="ignore"):
        for index, level in enumerate(spec.levels):
            ranks = level_ranks(outputs, spec, level, thresholds)
            if len(reported) < len(spec.labels):
                ranks = ranks[:, reported]
            best = np.fmax.reduce(ranks, axis=1)
            if spec.scoring == "linear":
                best[np.isinf(best)] = np.nan
            anchors, cells = np.nonzero(best > floor)
            if not len(cells):
                continue
            ranks = ranks[anchors, :, cells]
            if thresholds.multi_label:
                rows, classes = np.nonzero(ranks > floor)
            else:
                rows, classes = np.arange(len(cells)), (ranks == best[anchors, cells, None]).argmax(axis=1)
            values = view_values(outputs, level, level.boxes, level.box_values)[anchors, :, cells]
            boxes = corners(values, level, anchors, cells)[rows]
            found.append(
                Candidates(boxes, ranks[rows, classes], reported[classes], np.full(len(rows), index))
            )
    candidates = Candidates(*map(np.concatenate, zip(*found, strict=True)))
    return candidates.take(np.flatnonzero(np.isfinite(candidates.boxes).all(axis=1)))


def view_values(outputs: Mapping[str, Array], level: Level, view: View, count: int) -> Floats:
    """The view as anchors x values x cells."""
    tensor = np.ascontiguousarray(outputs[view.tensor], np.float32)
    strides = (4 * view.anchor_step, 4 * view.value_step, 4 * view.cell_step)
    return np.ndarray((len(level.anchors), count, level.cells), np.float32, tensor, 4 * view.offset, strides)


def _softmax(values: Floats, axis: int) -> Floats:
    weights = np.exp(values - values.max(axis=axis, keepdims=True))
    shares: Floats = weights / weights.sum(axis=axis, keepdims=True)
    return shares


def level_ranks(
    outputs: Mapping[str, Array], spec: ModelSpec, level: Level, thresholds: Thresholds
) -> Floats:
    """Anchors x classes x cells: logits where `ranks_by_logit`, else scores; NaN below `objectness`."""
    values = view_values(outputs, level, level.scores, len(spec.labels))
    if spec.scoring == "softmax":
        values = _softmax(values, axis=1)
    if not level.objectness:
        return values
    objectness = view_values(outputs, level, level.objectness, 1)
    if spec.scoring != "linear":
        objectness = sigmoid(objectness)
    if spec.scoring == "sigmoid":
        values = sigmoid(values)
    return values * np.where(objectness > np.float32(thresholds.objectness), objectness, np.float32("nan"))


def corners(values: Floats, level: Level, anchors: Array, cells: Array) -> Floats:
    """N x 4 corners in input pixels, from the box values of N anchors."""
    coding = level.coding
    cell = np.stack([cells % level.columns, cells // level.columns], axis=1).astype(np.float32)
    stride = np.array(level.stride, np.float32)
    if isinstance(coding, Distances):
        if coding.bins > 1:
            shares = _softmax(values.reshape(-1, 4, coding.bins), axis=2)
            values = np.dot(shares, np.arange(coding.bins, dtype=np.float32))
        return np.hstack([(cell + 0.5 - values[:, :2]) * stride, (cell + 0.5 + values[:, 2:]) * stride])
    anchor = np.array(level.anchors, np.float32)[anchors]
    if isinstance(coding, Deltas):
        deltas: Array = values / np.array(coding.weights, np.float32)
        centre = (cell + coding.origin) * stride + deltas[:, :2] * anchor
        growth = np.exp(np.minimum(deltas[:, 2:], coding.max_log_size))
    else:
        offset = sigmoid(values[:, :2]) if coding.centre == "sigmoid" else values[:, :2]
        centre = (cell + 0.5 + (offset - 0.5) * coding.spread) * stride
        if coding.size == "exp":
            growth = np.exp(values[:, 2:])
        else:
            growth = np.square(values[:, 2:] if coding.size == "square" else 2 * sigmoid(values[:, 2:]))
    half = anchor * growth * 0.5
    return np.hstack([centre - half, centre + half])
