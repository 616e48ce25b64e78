"""Writes Q/DQ nodes in the form that every TensorRT takes: symmetric, float weights and a float bias."""

from collections.abc import Sequence

import numpy as np
from onnx import ModelProto, helper

from foveal.arrays import Floats
from foveal_calibration.int8.layers import add_to_bias
from foveal_calibration.int8.parameters import Parameters
from foveal_calibration.int8.placement import Unit
from foveal_export.graph.graph import Graph


def with_qdq(source: Graph, units: Sequence[Unit], parameters: Parameters) -> Graph:
    """Return a copy of the graph with `units` in INT8."""
    graph = source.copy()
    nodes, graph.nodes = graph.nodes, []
    scales = {name: parameters.scales[name] for unit in units for name in unit.tensors}
    weights = {layer.output: parameters.weights[layer] for unit in units for layer in unit.layers}
    dequantised = {}
    if graph.input in scales:
        dequantised[graph.input] = append_qdq(graph, graph.input, scales[graph.input])
    for node in nodes:
        node.input[:] = [dequantised.get(name, name) for name in node.input]
        if fitted := weights.get(node.output[0]):
            if (name := f"{node.input[1]}/rounded") not in dequantised:  # Shared weights stay shared.
                dequantised[name] = append_qdq(graph, graph.set_constant(name, fitted.values), fitted.scales)
            node.input[1] = dequantised[name]
            add_to_bias(graph, node, fitted.bias_correction)
        graph.nodes.append(node)
        dequantised |= {name: append_qdq(graph, name, scales[name]) for name in node.output if name in scales}
    return graph


def read_with_qdq(model: ModelProto) -> Graph:
    """Return a quantised model's graph, in which the weights' Q/DQ nodes are not folded away."""
    empty = ModelProto()
    empty.CopyFrom(model)
    del empty.graph.node[:]
    graph = Graph.from_model(empty)
    for node in model.graph.node:
        graph.infer(node)
        graph.nodes.append(node)
    return graph


def append_qdq(graph: Graph, name: str, scale: Floats, axis: int = 0, zero_point: Floats | int = 0) -> str:
    """Quantise and dequantise a tensor, and return the result's name."""
    # The input's name holds the spec's digest, which no other name should carry.
    stem = "input" if name == graph.input else name
    grid = [
        graph.set_constant(f"{stem}/scale", scale),
        graph.set_constant(f"{stem}/zero_point", np.full(scale.shape, zero_point, np.int8)),
    ]
    for operator, result in (
        ("QuantizeLinear", f"{stem}/quantised"),
        ("DequantizeLinear", f"{stem}/dequantised"),
    ):
        node = helper.make_node(operator, [name, *grid], [result], result, axis=axis if scale.ndim else None)
        graph.infer(node)
        graph.nodes.append(node)  # `Graph.append` would fold the weights' Q/DQ away.
        name = result
    return name
