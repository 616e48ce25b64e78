"""Shifts channels down, so that those which are mostly positive use the negative half of INT8 too.

TensorRT allows no zero point. An Add before the Q node does the same, and the next bias undoes it.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from onnx import NodeProto

from foveal.arrays import Array, Floats
from foveal_calibration.int8.channels import follow_channels, insert_after
from foveal_calibration.int8.layers import add_to_bias, is_plain_convolution
from foveal_calibration.int8.placement import ScaleGroup, moves_values
from foveal_calibration.int8.rounding import mean_output
from foveal_export.graph.graph import Graph, attribute


def shiftable_channels(graph: Graph, group: ScaleGroup) -> dict[str, Array]:
    """Return a mask for each source of a group of N x C x H x W tensors: the channels that can be shifted.

    Only convolutions may read those, and none that pads: the zeros would not be shifted.
    """
    count, numbers = 1, {}
    for name in group.sources:
        numbers[name] = count + np.arange(graph.shape(name)[1])
        count += len(numbers[name])
    numbers, moving = _carried(graph, group.tensors, numbers)
    read = [
        name
        for node in graph.nodes
        if not moving.intersection(node.output) and not _undoes_shifts(graph, node)
        for name in node.input
    ]
    shiftable = np.ones(count, bool)
    for name in numbers.keys() & {graph.input, *graph.outputs, *read}:
        shiftable[numbers[name]] = False
    return {name: shiftable[numbers[name]] for name in group.sources}


def add_shifts(graph: Graph, groups: Sequence[ScaleGroup], shifts: Mapping[str, Floats]) -> None:
    """Add their shifts to the channels of the groups' sources, without changing the graph's outputs."""
    of_source = {name: shifts[name] for group in groups for name in group.sources if name in shifts}
    of_tensor, _ = _carried(graph, [name for group in groups for name in group.tensors], of_source)
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        graph.nodes.append(node)
        if node.op_type == "Conv" and np.any(of_tensor.get(node.input[0], 0)):
            weights = graph.constants[node.input[1]]
            patch = np.repeat(of_tensor[node.input[0]].astype(float), weights[0, 0].size)
            add_to_bias(graph, node, -mean_output(weights, patch, attribute(node, "group", 1)))
        for name in sorted(of_source.keys() & node.output):
            if is_plain_convolution(graph, node):
                add_to_bias(graph, node, of_source[name])
            else:
                insert_after(graph, node, name, "Add", of_source[name][:, None, None])


def find_shifts(graph: Graph) -> dict[str, Array]:
    """Return the shift of each channel, for those tensors of a quantised graph that an Add has shifted."""
    quantised = {node.input[0] for node in graph.nodes if node.op_type == "QuantizeLinear"}
    of_source = {}
    for node in graph.nodes:
        if node.op_type == "Add" and node.output[0] in quantised and node.input[1] in graph.constants:
            shape, shifts = graph.shape(node.output[0]), graph.constants[node.input[1]]
            if len(shape) == 4 and shifts.shape in ((), (shape[1], 1, 1)):
                of_source[node.output[0]] = np.resize(shifts, shape[1])
    return _carried(graph, graph.types, of_source)[0]


def _undoes_shifts(graph: Graph, node: NodeProto) -> bool:
    pads = any(attribute(node, "pads", [])) or attribute(node, "auto_pad", b"NOTSET") != b"NOTSET"
    return is_plain_convolution(graph, node) and not pads


def _carried(
    graph: Graph, tensors: Iterable[str], of_source: Mapping[str, Array]
) -> tuple[dict[str, Array], set[str]]:
    """Carry a value for each channel to those of `tensors` that only rearrange others. The rest count as 0.

    Return the values, and the names of the tensors that they were carried to.
    """
    values, reached, allowed = dict(of_source), set[str](), set(tensors)
    for node in graph.nodes:
        moves = moves_values(node) and node.op_type != "Pad" and set(node.output) <= allowed
        if node.op_type in ("QuantizeLinear", "DequantizeLinear") and node.input[0] in values:
            values[node.output[0]] = values[node.input[0]]
        elif moves and values.keys() & node.input:
            inputs = [
                values.get(name, np.zeros(graph.shape(name)[1], int))
                for name in graph.activation_inputs(node)
            ]
            if outputs := follow_channels(graph, node, inputs):
                values.update(zip(node.output, outputs, strict=True))
                reached.update(node.output)
    return values, reached
