"""The graph's convolutions, and which of them must stay in float. Only structure decides, never names."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from onnx import NodeProto

from foveal.arrays import Array
from foveal_export.graph.cost import work_of
from foveal_export.graph.graph import Graph, attribute

FloatReason = Literal["head", "attention", "narrow", "unsupported"]

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_PRODUCTS = ("MatMul", "Gemm", "Einsum", "Attention")


@dataclass(frozen=True, eq=False)
class Layer:
    """One call of a convolution. A head that is shared by five levels makes five layers on each weight."""

    node: NodeProto
    multiply_adds: int
    float_reason: FloatReason | None

    @property
    def name(self) -> str:
        return self.node.name or self.output

    @property
    def input(self) -> str:
        return self.node.input[0]

    @property
    def output(self) -> str:
        return self.node.output[0]

    @property
    def groups(self) -> int:
        return int(attribute(self.node, "group", 1))


def find_layers(graph: Graph) -> list[Layer]:
    weightless = partial(is_weightless, graph)
    head = graph.upstream(graph.outputs, weightless)
    # Attention reaches from the layers that make queries, keys and values to the next layers with weights.
    products = [node for node in graph.nodes if node.op_type in _PRODUCTS and weightless(node)]
    operands = [name for node in products for name in graph.activation_inputs(node)]
    attention = graph.downstream(graph.upstream(operands, weightless), weightless)
    layers = []
    for node in graph.nodes:
        if node.op_type not in _CONVOLUTIONS or node.input[0] in graph.constants:
            continue
        source, result = node.input[0], node.output[0]
        weights = graph.shape(node.input[1])
        is_first = graph.input in graph.upstream([source], weightless)
        reason: FloatReason | None = None
        if result in head:
            reason = "head"
        elif source in attention or result in attention:
            reason = "attention"
        elif not is_plain_convolution(graph, node):
            reason = "unsupported"
        elif _is_narrow(weights, attribute(node, "group", 1), is_first=is_first):
            reason = "narrow"
        layers.append(Layer(node, work_of(node, graph.shape(source), weights, graph.shape(result)), reason))
    return layers


def is_weightless(graph: Graph, node: NodeProto) -> bool:
    """Tell whether a node is neither a convolution nor a product with a constant matrix."""
    if node.op_type in _PRODUCTS:
        return len(graph.activation_inputs(node)) != 1
    return node.op_type not in _CONVOLUTIONS


def is_plain_convolution(graph: Graph, node: NodeProto) -> bool:
    """Tell whether a node is a 2D convolution with constant weights."""
    return (
        node.op_type == "Conv"
        and len(graph.shape(node.input[1])) == 4
        and graph.activation_inputs(node) == node.input[:1]
    )


def add_to_bias(graph: Graph, node: NodeProto, change: Array) -> None:
    """Give a convolution a bias of its own, which is larger by `change`."""
    bias = change + (graph.constants[node.input[2]] if any(node.input[2:]) else 0)
    node.input[2:] = [graph.set_constant(f"{node.output[0]}/own_bias", bias.astype(np.float32))]


def _is_narrow(weights: tuple[int, ...], groups: int, *, is_first: bool) -> bool:
    """Tell whether INT8 kernels would mostly compute padding, by the rule of NVIDIA's Model Optimizer."""
    outputs, inputs, *kernel = weights
    if groups > 1:
        return outputs % 8 != 0 or max(kernel) < 3
    if min(inputs, outputs) >= 16:
        return False
    aligned = inputs % 8 == 0 or outputs % 8 == 0
    return not (aligned and (is_first or max(inputs, outputs) >= 16))
