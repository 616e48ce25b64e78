"""Multiplies channels by gains, without changing what the graph computes."""

import numpy as np
from onnx import NodeProto, helper

from foveal.arrays import Array, Floats
from foveal_calibration.int8.layers import is_plain_convolution
from foveal_calibration.int8.placement import moves_values
from foveal_export.graph.graph import Graph, attribute

FIXED = 0  # The id of every channel that must keep its values.

# For a gain above 0, f(gain * x) is gain * f(x).
_PASS_GAINS_ON = ("Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "Identity")


class Channels:
    """Gives each channel of each N x C x H x W tensor an id. Channels with one id must have one gain.

    A convolution applies the gains of its output, and undoes those of its input, in its weights;
    `in_weights` marks its output's ids. An operator that cannot pass a gain on, such as SiLU, gets a Mul.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._joined_to = [FIXED]
        self._ids = {graph.input: np.full(graph.shape(graph.input)[1], FIXED)}
        self._first_use: dict[str, NodeProto] = {}
        self._before_mul: set[str] = set()
        for node in graph.nodes:
            self._follow(node)
        for name in graph.outputs:
            self._fix(name)
        roots = np.array([self._root(each) for each in range(len(self._joined_to))])
        self.count = len(roots)
        self.ids = {name: roots[ids] for name, ids in self._ids.items()}
        self.in_weights = np.zeros(self.count, bool)
        for node in graph.nodes:
            for name in node.output:
                self.in_weights[self.ids[name]] |= is_plain_convolution(graph, node)

    def with_gains(self, gains: Floats) -> Graph:
        """Return a copy of the graph in which the channels of each id are `gains[id]` times as large."""
        graph = self._graph.copy()
        nodes, graph.nodes = graph.nodes, []
        for node in nodes:
            graph.nodes.append(node)
            if is_plain_convolution(graph, node):
                _fold_gains(graph, node, gains[self.ids[node.input[0]]], gains[self.ids[node.output[0]]])
            for name in list(node.output):
                if name in self._before_mul and (gains[self.ids[name]] != 1).any():
                    insert_after(graph, node, name, "Mul", gains[self.ids[name], None, None])
        return graph

    def _follow(self, node: NodeProto) -> None:
        graph, inputs = self._graph, self._graph.activation_inputs(node)
        if all(len(graph.shape(name)) == 4 for name in (*inputs, *node.output)) and self._pass_on(node):
            return
        for name in inputs:
            self._fix(name)
        for name in node.output:
            is_image = len(graph.shape(name)) == 4
            self._ids[name] = self._new_ids(name) if is_image else np.array([FIXED])
            self._before_mul.add(name)
            if moves_values(node):  # A Mul after it would take it out of INT8.
                self._fix(name)

    def _pass_on(self, node: NodeProto) -> bool:
        """Give the node's outputs their ids and return True, if it works with gains on its inputs."""
        inputs = [self._ids[name] for name in self._graph.activation_inputs(node)]
        outputs: list[Array] | None
        if is_plain_convolution(self._graph, node):
            outputs = [self._new_ids(node.output[0])]
            first = self._first_use.setdefault(node.input[1], node)
            if first is not node:  # Shared weights stay shared.
                self._join(self._ids[first.input[0]], inputs[0])
                self._join(self._ids[first.output[0]], outputs[0])
        elif node.op_type == "Add" and len(inputs) == 2 and _keeps_channels(self._graph, node):
            self._join(*inputs)
            outputs = inputs[:1]
        else:
            outputs = follow_channels(self._graph, node, inputs)
        if outputs:
            self._ids.update(zip(node.output, outputs, strict=True))
        return bool(outputs)

    def _new_ids(self, name: str) -> Array:
        ids = len(self._joined_to) + np.arange(self._graph.shape(name)[1])
        self._joined_to += ids.tolist()
        return ids

    def _fix(self, name: str) -> None:
        self._join(self._ids[name], np.full_like(self._ids[name], FIXED))

    def _join(self, first: Array, second: Array) -> None:
        for pair in zip(first.tolist(), second.tolist(), strict=True):
            low, high = sorted(map(self._root, pair))
            self._joined_to[high] = low

    def _root(self, channel: int) -> int:
        while self._joined_to[channel] != channel:
            channel = self._joined_to[channel]
        return channel


def follow_channels(graph: Graph, node: NodeProto, inputs: list[Array]) -> list[Array] | None:
    """Carry a label for each channel from a node's inputs to its outputs, or return `None` if that fails.

    It fails unless the node keeps the channels apart, and passes a gain on.
    """
    kind, along_channels = node.op_type, attribute(node, "axis", 0) in (1, -3)
    if kind == "Concat" and len(inputs) == len(node.input) and along_channels:
        return [np.concatenate(inputs)]
    if kind == "Split" and along_channels:
        return np.split(inputs[0], np.cumsum([graph.shape(name)[1] for name in node.output])[:-1])
    if kind == "Slice" and len(inputs) == 1:
        return [inputs[0][_sliced_channels(graph, node)]]
    passes_gains = kind in _PASS_GAINS_ON or _pads_with_zeros(graph, node)
    return inputs if passes_gains and len(inputs) == 1 and _keeps_channels(graph, node) else None


def _keeps_channels(graph: Graph, node: NodeProto) -> bool:
    return len({graph.shape(name)[1] for name in (*graph.activation_inputs(node), *node.output)}) == 1


def _pads_with_zeros(graph: Graph, node: NodeProto) -> bool:
    fills = (graph.constants.get(name, 1) for name in node.input[2:3] if name)
    return node.op_type == "Pad" and not any(fills)


def _sliced_channels(graph: Graph, node: NodeProto) -> slice:
    given: list[list[int]] = [graph.constants[name].tolist() if name else [] for name in node.input[1:]]
    starts, ends, axes, steps = [*given, [], []][:4]
    for index, axis in enumerate(axes or range(len(starts))):
        if axis in (1, -3):
            return slice(starts[index], ends[index], steps[index] if steps else 1)
    return slice(None)


def insert_after(graph: Graph, node: NodeProto, name: str, operator: str, operand: Floats) -> None:
    """Apply an operator with a constant to the output `name` of the graph's last node. The name moves on."""
    before = f"{name}/before_{operator}"
    node.output[list(node.output).index(name)] = before
    graph.infer(node)
    constant = graph.set_constant(f"{before}/operand", operand)
    graph.append(helper.make_node(operator, [before, constant], [name], f"{before}/{operator}"))


def _fold_gains(graph: Graph, node: NodeProto, of_input: Floats, of_output: Floats) -> None:
    """Give a convolution weights that undo the gains of its input, and apply those of its output."""
    name = node.input[1]
    weights, groups = graph.constants[name], attribute(node, "group", 1)
    factors = of_output[:, None] / np.repeat(of_input.reshape(groups, -1), len(weights) // groups, axis=0)
    node.input[1] = graph.set_constant(f"{name}/equalised", weights * factors[..., None, None])
    if any(node.input[2:]):
        bias = node.input[2]
        node.input[2] = graph.set_constant(f"{name}/{bias}", graph.constants[bias] * of_output)
