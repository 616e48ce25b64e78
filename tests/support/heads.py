"""Specs for every box coding and scoring rule, and networks that replay given head outputs."""

import math

import numpy as np

from foveal.networks import HostNetwork
from foveal.spec import (
    SPEC_VERSION,
    Deltas,
    Distances,
    GridOffsets,
    Input,
    Label,
    Level,
    ModelSpec,
    Selection,
    View,
)

CODINGS = {
    "binned distances": Distances(16),
    "distances": Distances(1),
    "deltas": Deltas(0, (1, 1, 1, 1), math.log(1000 / 16)),
    "weighted deltas": Deltas(0.5, (10, 10, 5, 5), math.log(1000 / 16)),
    "exp grid": GridOffsets("sigmoid", "exp", 1.1),
    "squared grid": GridOffsets("linear", "square"),
    "sigmoid grid": GridOffsets("sigmoid", "sigmoid_square", 2),
}


def plain_input(width=64, height=32, **changes):
    fields = {"fit": "letterbox", "resize": "uint8", "channels": "rgb"}
    fields |= {"pad": (114, 114, 114), "mean": (0, 0, 0), "scale": (1, 1, 1)}
    return Input(width, height, **fields | changes)


def head_spec(
    coding="distances",
    *,
    target=None,
    strides=(8, 16),
    classes=3,
    anchors=((12, 20),),
    scoring="sigmoid",
    objectness=False,
    background=False,
    channels_last=False,
    selection=None,
):
    """Level `i` has one tensor, `level{i}`: for each anchor its box values, objectness, then classes."""
    target, coding = target or plain_input(), CODINGS[coding]
    box_values = 4 * getattr(coding, "bins", 1)
    per_anchor = box_values + objectness + classes
    levels = []
    for index, stride in enumerate(strides):
        columns, rows = -(-target.width // stride), -(-target.height // stride)
        boxes, score, present = (
            View(f"level{index}", first, per_anchor, 1, per_anchor * len(anchors))
            if channels_last
            else View.of_channels(f"level{index}", cells=columns * rows, per_anchor=per_anchor, first=first)
            for first in (0, box_values + objectness, box_values)
        )
        levels.append(
            Level(
                columns,
                rows,
                (stride, stride),
                coding,
                boxes,
                score,
                present if objectness else None,
                anchors,
            )
        )
    labels = tuple(None if background and not k else Label(2 * k + 1, f"class {k}") for k in range(classes))
    selection = selection or Selection(0.5, False, 100)
    return ModelSpec(SPEC_VERSION, "test", target, tuple(levels), scoring, selection, labels)


def head_outputs(spec, batch=1, boxes=0.5, scores=-20.0, objectness=20.0, dtype=np.float32):
    """Each argument is a number, or a function from a shape to values."""
    outputs = {}
    for level in spec.levels:
        parts = [(boxes, level.box_values), (objectness, spec.has_objectness), (scores, len(spec.labels))]
        shapes = [(fill, (batch, len(level.anchors), int(count), level.cells)) for fill, count in parts]
        values = np.concatenate(
            [fill(shape) if callable(fill) else np.full(shape, fill) for fill, shape in shapes], axis=2
        )
        if level.boxes.cell_step > 1:
            values = values.transpose(0, 3, 1, 2)
        with np.errstate(over="ignore"):
            outputs[level.boxes.tensor] = np.ascontiguousarray(values, dtype)
    return outputs


class HostReplay(HostNetwork):
    description = "replay"

    def __init__(self, spec, outputs):
        self.spec, self.outputs = spec, outputs
        self.max_batch = len(outputs["level0"])

    def __call__(self, images):
        self.images = images.copy()
        return self.outputs
