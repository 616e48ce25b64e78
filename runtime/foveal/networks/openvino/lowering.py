"""Rewrites the portable graph into the form that OpenVINO runs correctly and fastest, with the same scales.

A CPU multiplies unsigned bytes by signed ones, and OpenVINO miscomputes the file's signed activations. A zero
point of 128 does not help: without VNNI, pairs of products are added in 16 bits, and overflow. So each
activation becomes uint8 with the smallest zero point that holds its least value.
"""

import math
from collections import defaultdict

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from foveal.arrays import Array
from foveal.networks.openvino.editing import Rewrite, attribute
from foveal.networks.openvino.padding import PadWithZeroPoints
from foveal.networks.openvino.slices import SplitSlicedConvolutions
from foveal.spec import Input

_MIDDLE = 128
_LARGEST_ZERO_POINT_WITHOUT_VNNI = 64
_LEAST_OF_SILU = -0.2785
_LEAST_OF = {"Relu": 0.0, "Sigmoid": 0.0, "Softmax": 0.0, "HardSigmoid": 0.0, "HardSwish": -0.375}
_PICKERS = ("Identity", "MaxPool", "Reshape", "Slice", "SpaceToDepth", "Split", "Transpose")
_KEEP_THE_LEAST = ("AveragePool", "GlobalAveragePool", "Pad", "Resize", "QuantizeLinear", "DequantizeLinear")


def lower(model: onnx.ModelProto, target: Input, *, has_vnni: bool) -> onnx.ModelProto:
    """Rewrite `model` and return it. Without VNNI, layers that need a large zero point stay in float."""
    SplitSlicedConvolutions(model.graph).apply()
    _MakeUnsigned(model.graph, target, _MIDDLE if has_vnni else _LARGEST_ZERO_POINT_WITHOUT_VNNI).apply()
    PadWithZeroPoints(model.graph).apply()
    return model


class _MakeUnsigned(Rewrite):
    """Gives activations a uint8 zero point, or leaves them in float if they need more than `most_room`.

    Calibration may shift channels down. Their zero point is larger by as much, so that they stay small too.
    """

    def __init__(self, graph: onnx.GraphProto, target: Input, most_room: int) -> None:
        super().__init__(graph)
        self._scales, least = _activation_scales(graph), least_values(graph, target)
        self._needless = _repeated_quantisers(graph, self._scales)
        self._shifts: dict[str, Array] = {}
        # The steps below zero, for each scale. Tensors of one scale meet in a Concat, so they share these.
        self._room: dict[float, int] = defaultdict(int)
        for name in self._scales.keys() - self._needless:
            source, scale = self.writers[name].input[0], self._scales[name]
            if (node := self.writers.get(source)) and self._is_shift(node):
                source, self._shifts[name] = node.input[0], -self.constants[node.input[1]].ravel() / scale
            self._room[scale] = max(self._room[scale], math.ceil(min(-least[source] / scale, _MIDDLE)))
        self._needless |= {name for name, scale in self._scales.items() if self._room[scale] > most_room}

    def add(self, node: NodeProto) -> None:
        name = node.input[0] if node.op_type == "DequantizeLinear" else node.output[0]
        if name in self._needless:
            node = helper.make_node("Identity", node.input[:1], node.output)
        elif name in self._scales:
            points = np.rint(self._room[self._scales[name]] + self._shifts.get(name, np.zeros(1)))
            points = np.minimum(points, _MIDDLE).astype(np.uint8)
            if points.min() == points.max():
                grid = [node.input[1], self.constant(f"zero point {points[0]}", np.array(points[0]))]
            else:
                scales = np.full(points.shape, self.constants[node.input[1]])
                grid = [self.constant(f"{name}/scales", scales), self.constant(f"{name}/zero points", points)]
            node = helper.make_node(node.op_type, [node.input[0], *grid], node.output, node.name, axis=1)
        self.nodes.append(node)

    def _is_shift(self, node: NodeProto) -> bool:
        shifts = self.constants.get(node.input[1]) if node.op_type == "Add" else None
        if shifts is None or shifts.shape not in ((), (shifts.size, 1, 1)):
            return False
        return bool(shifts.max() <= 0)


def _activation_scales(graph: onnx.GraphProto) -> dict[str, float]:
    """Return the scale of each symmetric INT8 activation, by the name of its QuantizeLinear's output."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    scales = {}
    for node in graph.node:
        is_constant = [name in constants for name in node.input]
        if node.op_type == "QuantizeLinear" and is_constant == [False, True, True]:
            scale, zero_point = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
            if not scale.ndim and zero_point.dtype == np.int8 and not zero_point:
                scales[node.output[0]] = float(scale)
    return scales


def _gains_and_shifts(graph: onnx.GraphProto) -> dict[str, Array]:
    operands = {node.input[1] for node in graph.node if node.op_type in ("Mul", "Add")}
    return {each.name: numpy_helper.to_array(each) for each in graph.initializer if each.name in operands}


def _repeated_quantisers(graph: onnx.GraphProto, scales: dict[str, float]) -> set[str]:
    """Return the quantisers whose input already has their scale. TensorRT needs them; here they cost time."""
    grids: dict[str, float | None] = {}
    repeated = set()
    for node in graph.node:
        if node.output[0] in scales and grids.get(node.input[0]) == scales[node.output[0]]:
            repeated.add(node.output[0])
        elif node.op_type == "DequantizeLinear":
            grids[node.output[0]] = scales.get(node.input[0])
        elif node.op_type in ("Concat", *_PICKERS) or _is_nearest_resize(node):
            sources = {
                grids.get(name) for name in (node.input if node.op_type == "Concat" else node.input[:1])
            }
            grids.update(dict.fromkeys(node.output, sources.pop() if len(sources) == 1 else None))
    return repeated


def _is_nearest_resize(node: NodeProto) -> bool:
    return node.op_type == "Resize" and attribute(node, "mode").s in (b"", b"nearest")


def least_values(graph: onnx.GraphProto, target: Input) -> dict[str, float]:
    """Return a lower bound for each tensor, or minus infinity where its operators give none."""
    least: dict[str, float] = defaultdict(lambda: -math.inf)
    extremes = (np.array([[0], [255]]) - target.mean) * target.scale
    least[graph.input[0].name] = min(float(extremes.min()), 0)
    sigmoid_of = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Sigmoid"}
    constants = _gains_and_shifts(graph)
    least.update({name: float(values.min()) for name, values in constants.items()})
    for node in graph.node:
        if node.op_type == "Mul" and node.input[1] in constants and least[node.input[1]] > 0:
            least[node.output[0]] = min(least[node.input[0]], 0) * float(constants[node.input[1]].max())
        else:
            least.update(dict.fromkeys(node.output, _least_output(node, least, sigmoid_of)))
    return least


def _least_output(node: NodeProto, least: dict[str, float], sigmoid_of: dict[str, str]) -> float:
    inputs = list(node.input)
    if node.op_type in (*_PICKERS, *_KEEP_THE_LEAST):
        return least[inputs[0]]
    if node.op_type == "Concat":
        return min(least[name] for name in inputs)
    if node.op_type == "Add":
        return least[inputs[0]] + least[inputs[1]]
    if node.op_type == "Mul" and any(sigmoid_of.get(gate) == value for value, gate in (inputs, inputs[::-1])):
        return _LEAST_OF_SILU
    return _LEAST_OF.get(node.op_type, -math.inf)
