"""An ONNX graph indexed by tensor, and runnable pieces of it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from foveal.arrays import Array
from foveal.networks.onnx_runtime import open_session
from foveal_export.graph.graph import nodes_behind

Tensors = dict[str, Array]


class Graph:
    """A read-only view of a model, for one image at a time. Nodes are in topological order.

    Export's `Graph` builds a new model and folds as it goes; this one keeps every node as the file has it.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.nodes = list(model.graph.node)
        self.input = model.graph.input[0].name
        self.outputs = [output.name for output in model.graph.output]
        self.initializers = {tensor.name: tensor for tensor in model.graph.initializer}
        self.producer = {name: node for node in self.nodes for name in node.output}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        self.activations = {self.input}  # Tensors that depend on the pixels.
        for node in self.nodes:
            if node.op_type != "Shape" and (inputs := self.activation_inputs(node)):
                self.activations.update(node.output)
                for name in inputs:
                    self.readers[name].append(node)

    def activation_inputs(self, node: NodeProto) -> list[str]:
        return [name for name in node.input if name in self.activations]

    def constant(self, name: str) -> Array:
        if name in self.initializers:
            return numpy_helper.to_array(self.initializers[name])
        node = self.producer[name]
        if node.op_type == "Identity":
            return self.constant(node.input[0])
        return Piece(self, {}, [name])({})[name]

    def origin(self, name: str) -> str:
        """The tensor of which `name` is an alias. Exporters pass shared weights through Identity."""
        node = self.producer.get(name)
        return self.origin(node.input[0]) if node and node.op_type == "Identity" else name

    def blank_image(self) -> Tensors:
        dims = self.model.graph.input[0].type.tensor_type.shape.dim
        return {self.input: np.zeros([1, *(dim.dim_value for dim in dims[1:])], np.float32)}

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of every activation. They are measured, because inference gives up on shapes that are computed."""
        names = {name: f"{name}/shape" for name in sorted(self.activations)}
        probes = [helper.make_node("Shape", [name], [shape]) for name, shape in names.items()]
        image = self.blank_image()
        found = Piece(self, image, list(names.values()), [*self.nodes, *probes])(image)
        return {name: tuple(found[shape].tolist()) for name, shape in names.items()}

    def downstream(self, names: Iterable[str], passes: Callable[[NodeProto], bool]) -> set[str]:
        """`names`, and the activations made from them by nodes that `passes` accepts."""
        reached = set(names)
        for node in self.nodes:
            if node.output[0] in self.activations and not reached.isdisjoint(node.input) and passes(node):
                reached.update(node.output)
        return reached

    def upstream(self, names: Iterable[str], passes: Callable[[NodeProto], bool]) -> set[str]:
        """`names`, and the activations that they are made from by nodes that `passes` accepts."""
        reached = set(names)
        for node in reversed(self.nodes):
            if not reached.isdisjoint(node.output) and passes(node):
                reached.update(self.activation_inputs(node))
        return reached


def needed_nodes(
    nodes: Sequence[NodeProto], given: Collection[str], wanted: Iterable[str]
) -> list[NodeProto]:
    """The fewest of `nodes` that compute `wanted` from `given`."""
    return nodes_behind([node for node in nodes if not any(name in given for name in node.output)], wanted)


class Piece:
    """Computes `wanted` from tensors shaped like `given`, with the graph's own nodes or with edited ones."""

    def __init__(
        self,
        graph: Graph,
        given: Mapping[str, Array],
        wanted: Sequence[str],
        nodes: Sequence[NodeProto] | None = None,
        constants: Iterable[TensorProto] = (),
    ) -> None:
        kept = needed_nodes(graph.nodes if nodes is None else nodes, given, wanted)
        read = {name for node in kept for name in node.input}
        self._wanted = list(wanted)
        self._computed = [name for name in wanted if name not in given]
        self._inputs = [name for name in given if name in read]
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(given[name].dtype), given[name].shape
            )
            for name in self._inputs
        ]
        model = onnx.ModelProto(ir_version=graph.model.ir_version, opset_import=graph.model.opset_import)
        model.graph.name = "piece"
        model.graph.node.extend(kept)
        model.graph.input.extend(inputs)
        model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in self._computed)
        model.graph.initializer.extend(
            tensor for tensor in (*graph.initializers.values(), *constants) if tensor.name in read
        )
        self._session = open_session(model.SerializeToString()) if kept else None

    def __call__(self, given: Mapping[str, Array]) -> Tensors:
        feed = {name: given[name] for name in self._inputs}
        values = self._session.run(self._computed, feed) if self._session else []
        known = {**given, **dict(zip(self._computed, values, strict=True))}
        return {name: known[name] for name in self._wanted}
