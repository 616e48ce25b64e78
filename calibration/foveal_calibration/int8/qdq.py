"""Writes Q/DQ nodes in the form that every TensorRT takes: symmetric, float weights and a float bias."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from foveal.arrays import Array, Floats
from foveal_calibration.int8.graph import Graph, needed_nodes
from foveal_calibration.int8.parameters import Parameters
from foveal_calibration.int8.placement import Unit


class Rewrite:
    """The graph's nodes with `units` in INT8, and the constants that this adds."""

    def __init__(self, graph: Graph, units: Sequence[Unit], parameters: Parameters) -> None:
        self._graph = graph
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._dequantised: dict[str, str] = {}
        scales = {name: parameters.scales[name] for unit in units for name in unit.tensors}
        weights = {layer.output: parameters.weights[layer] for unit in units for layer in unit.layers}
        if graph.input in scales:
            self._quantise(graph.input, scales[graph.input])
        for original in graph.nodes:
            node = NodeProto()
            node.CopyFrom(original)
            node.input[:] = [self._dequantised.get(name, name) for name in node.input]
            if fitted := weights.get(node.output[0]):
                name = f"{fitted.name}/rounded"
                if name not in self._dequantised:
                    self._quantise(self._constant(name, fitted.values), fitted.scales)
                bias = self._constant(f"{node.output[0]}/corrected_bias", fitted.bias)
                node.input[1:] = [self._dequantised[name], bias]
            self.nodes.append(node)
            for name in node.output:
                if name in scales:
                    self._quantise(name, scales[name])

    def _constant(self, name: str, values: Array) -> str:
        self.constants.append(numpy_helper.from_array(values, name))
        return name

    def _quantise(self, name: str, scale: Floats) -> None:
        # The input's name holds the spec's digest, which nothing else should seem to carry.
        stem = "input" if name == self._graph.input else name
        grid = [
            self._constant(f"{stem}/scale", scale),
            self._constant(f"{stem}/zero_point", np.zeros(scale.shape, np.int8)),
        ]
        quantised, self._dequantised[name] = f"{stem}/quantised", f"{stem}/dequantised"
        for operator, source, result in (
            ("QuantizeLinear", name, quantised),
            ("DequantizeLinear", quantised, self._dequantised[name]),
        ):
            axis = 0 if scale.ndim else None
            self.nodes.append(helper.make_node(operator, [source, *grid], [result], result, axis=axis))

    def to_model(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self._graph.model)
        nodes = needed_nodes(self.nodes, (), self._graph.outputs)
        read = {name for node in nodes for name in node.input}
        constants = [*self._graph.initializers.values(), *self.constants]
        del model.graph.node[:], model.graph.initializer[:], model.graph.value_info[:]
        model.graph.node.extend(nodes)
        model.graph.initializer.extend(tensor for tensor in constants if tensor.name in read)
        return model
