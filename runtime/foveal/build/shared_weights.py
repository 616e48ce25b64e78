"""Gives each INT8 convolution its own weights. RetinaNet's head runs the same ones on five levels."""

import copy

import onnx


def unshare_weights(source: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy in which no two convolutions take their weights from one DequantizeLinear.

    TensorRT folds the weights and their Q/DQ pair into the convolution, and may refuse a pair that another
    one still reads. The constants are copied too, as NVIDIA's own quantiser does.
    """
    model = copy.deepcopy(source)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in source.graph.initializer}
    producers = {node.output[0]: node for node in source.graph.node}
    del graph.node[:]

    def add_copy(name: str, suffix: str, copied: set[str]) -> str:
        """Add the tensor again, with all that it is computed from, and return its new name."""
        if name not in constants and name not in producers:  # An optional input that is left out.
            return name
        if name not in copied:
            copied.add(name)
            if name in constants:
                graph.initializer.append(constants[name])
                graph.initializer[-1].name += suffix
            else:
                twin = copy.deepcopy(producers[name])
                twin.input[:] = [add_copy(each, suffix, copied) for each in twin.input]
                twin.output[:] = [each + suffix for each in twin.output]
                twin.name = twin.output[0]
                graph.node.append(twin)
        return name + suffix

    dequantised = {node.output[0] for node in source.graph.node if node.op_type == "DequantizeLinear"}
    taken: set[str] = set()
    for position, node in enumerate(source.graph.node):
        inputs = list(node.input)
        if node.op_type in ("Conv", "ConvTranspose") and inputs[1] in dequantised:
            if inputs[1] in taken:
                copied: set[str] = set()
                inputs[1:] = [add_copy(name, f"/copy{position}", copied) for name in inputs[1:]]
            taken.add(node.input[1])
        graph.node.append(node)
        graph.node[-1].input[:] = inputs
    return model
