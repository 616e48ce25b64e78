"""YOLOX, from the ONNX file that its own tools export."""

import numpy as np
import onnx

from foveal.arrays import Array
from foveal.errors import FovealError
from foveal.spec import SPEC_VERSION, GridOffsets, Input, Level, ModelSpec, Selection, View
from foveal_export.checkpoint import Decoded, GraphCheckpoint, corners, run_once
from foveal_export.families.yolo import MAX_DETECTIONS, cell_indices, letterbox_size
from foveal_export.graph.graph import Graph
from foveal_export.graph.heads import by_level
from foveal_export.graph.opset import lower_opset, raise_opset
from foveal_export.labels import make_labels
from foveal_export.options import Options, Size

_STRIDE = 32
_PARTS = ("boxes", "objectness", "scores")


def open_yolox(
    model: onnx.ModelProto, heads: list[onnx.NodeProto], fixed_size: Size | None, options: Options
) -> GraphCheckpoint:
    size = letterbox_size(fixed_size and fixed_size[::-1], _STRIDE, options)
    whole = Graph.from_model(raise_opset(model), size)
    grids = by_level(whole, heads)
    classes = whole.shape(heads[-1].output[0])[1]
    channels = {tuple(whole.shape(name)[1] for name in names) for names in grids.values()}
    if channels != {(4, 1, classes)} or whole.shape(whole.outputs[0])[2:] != (5 + classes,):
        raise FovealError("This ONNX file's head is not that of YOLOX, or it ends in NMS. Export it without.")
    levels = []
    outputs: dict[str, str] = {}
    for index, ((columns, rows), tensors) in enumerate(grids.items()):
        names = [f"{part}{index}" for part in _PARTS]
        outputs.update(zip(tensors, names, strict=True))
        boxes, objectness, scores = (
            View.of_channels(name, cells=columns * rows, per_anchor=count)
            for name, count in zip(names, (4, 1, classes), strict=True)
        )
        stride = size[0] / columns, size[1] / rows
        levels.append(
            Level(columns, rows, stride, GridOffsets("linear", "exp"), boxes, scores, objectness, (stride,))
        )
    target = Input(*size, "top_left", "uint8", "bgr", (114,) * 3, (0,) * 3, (1,) * 3)
    selection, labels = Selection(0.45, False, MAX_DETECTIONS), make_labels(classes, options)
    spec = ModelSpec(SPEC_VERSION, "YOLOX", target, tuple(levels), "sigmoid", selection, labels)
    graph = whole.copy()
    graph.end_at(outputs)
    graph.outputs = spec.output_names
    lower_opset(graph)

    def reference(picture: Array) -> Decoded:
        rows = run_once(whole, picture.transpose(2, 0, 1)[None].astype(np.float32))[0][0]
        centres, sizes = rows[:, :2], rows[:, 2:4]
        if not any(node.op_type == "Exp" for node in whole.nodes):  # Exported without --decode_in_inference.
            strides = np.concatenate(
                [np.full((across * down, 1), size[0] / across) for across, down in grids]
            )
            centres = (centres + np.concatenate([cell_indices(*grid) for grid in grids])) * strides
            sizes = np.exp(sizes) * strides
        return Decoded(corners(centres, sizes), rows[:, 4:5] * rows[:, 5:])

    return GraphCheckpoint(spec, reference, graph)
