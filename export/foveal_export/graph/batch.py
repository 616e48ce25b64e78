"""Frees the batch axis of a graph for one image, with no shape arithmetic."""

import numpy as np

from foveal_export.graph.graph import Graph

_RESIZE_SIZES = 3


def with_any_batch(source: Graph) -> Graph:
    """Only two operators spell out the batch. The export's check runs a batch, to prove that it is free."""
    graph = source.copy()
    for node in graph.nodes:
        name, shape = node.output[0], graph.shape(node.output[0])
        if node.op_type == "Reshape":
            node.input[1] = graph.set_constant(f"{name}.shape", np.array([-1, *shape[1:]], np.int64))
        elif node.op_type == "Resize" and len(node.input) > _RESIZE_SIZES:
            scales = np.divide(shape, graph.shape(node.input[0])).astype(np.float32)
            if not (scales % 1).any():
                node.input[1:] = ["", graph.set_constant(f"{name}.scales", scales)]
    return graph
