"""Brings another tool's FP16 graph back to FP32, which holds each of its values exactly."""

from collections.abc import Iterable
from graphlib import TopologicalSorter

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper, shape_inference

from foveal_export.graph.heads import producers_of


def to_float(source: onnx.ModelProto) -> onnx.ModelProto:
    """The model itself, unless it has FP16 weights."""
    if not any(tensor.data_type == TensorProto.FLOAT16 for tensor in source.graph.initializer):
        return source
    model = onnx.ModelProto()
    model.CopyFrom(source)
    graph = model.graph
    attributes = [each for node in graph.node for each in node.attribute]
    for tensor in (*graph.initializer, *(each.t for each in attributes if each.HasField("t"))):
        if tensor.data_type == TensorProto.FLOAT16:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for each in attributes:
        if each.name == "to" and each.i == TensorProto.FLOAT16:
            each.i = TensorProto.FLOAT
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    del graph.value_info[:]
    _sort_nodes(model)
    _drop_idle_casts(model)
    return model


def _sort_nodes(model: onnx.ModelProto) -> None:
    """ONNX Runtime's FP16 converter, which Ultralytics uses on a CPU, puts its casts after their readers."""
    producers = producers_of(model)
    before = {
        node.output[0]: [producers[name].output[0] for name in node.input if name and name in producers]
        for node in model.graph.node
    }
    _set_nodes(model, (producers[name] for name in TopologicalSorter(before).static_order()))


def _drop_idle_casts(model: onnx.ModelProto) -> None:
    """Casts from FP32 to FP32 would hide the head's structure."""
    graph = shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info)}
    renamed: dict[str, str] = {}
    for node in model.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        # The graph's outputs are not in `types`, so they keep their casts and their names.
        if (
            node.op_type == "Cast"
            and types.get(node.input[0]) == types.get(node.output[0]) == TensorProto.FLOAT
        ):
            renamed[node.output[0]] = node.input[0]
    _set_nodes(model, (node for node in model.graph.node if node.output[0] not in renamed))


def _set_nodes(model: onnx.ModelProto, nodes: Iterable[NodeProto]) -> None:
    copies = helper.make_graph(list(nodes), "nodes", [], []).node
    del model.graph.node[:]
    model.graph.node.extend(copies)
