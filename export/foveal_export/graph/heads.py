"""Finds a detector's raw head in an ONNX file that goes on to decode it."""

import onnx
from onnx import NodeProto

from foveal_export.graph.graph import Graph

_LAYOUT = ("Reshape", "Transpose")


def producers_of(model: onnx.ModelProto) -> dict[str, NodeProto]:
    return {name: node for node in model.graph.node for name in node.output}


def last_convolutions(model: onnx.ModelProto, outputs: list[str] | None = None) -> list[NodeProto]:
    """The convolutions whose values reach the outputs through no other, in the order they are joined."""
    producers = producers_of(model)
    pending = (outputs or [output.name for output in model.graph.output])[::-1]
    found, seen = [], set()
    while pending:
        node = producers.get(pending.pop())
        if node is None or node.output[0] in seen or node.op_type == "Shape":
            continue
        seen.add(node.output[0])
        if node.op_type == "Conv" and not _averages_bins(node, producers):
            found.append(node)
        else:
            pending += reversed(node.input)
    return found


def _averages_bins(conv: NodeProto, producers: dict[str, NodeProto]) -> bool:
    """The expectation over a softmax of distance bins is a convolution too, but part of decoding."""
    before = producers.get(conv.input[0])
    while before and before.op_type in _LAYOUT:
        before = producers.get(before.input[0])
    return before is not None and before.op_type == "Softmax"


def by_level(graph: Graph, convolutions: list[NodeProto]) -> dict[tuple[int, int], list[str]]:
    """The convolutions' outputs, grouped by their columns and rows."""
    levels: dict[tuple[int, int], list[str]] = {}
    for node in convolutions:
        rows, columns = graph.shape(node.output[0])[2:]
        levels.setdefault((columns, rows), []).append(node.output[0])
    return levels
