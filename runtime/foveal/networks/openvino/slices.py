"""Where a convolution's output is only ever cut into runs of channels, computes each run by itself.

YOLO's blocks start that way. OpenVINO keeps the channels last, so it would copy the tensor to cut it.
"""

import copy
from itertools import accumulate, pairwise

import onnx
from onnx import NodeProto

from foveal.networks.openvino.editing import Rewrite, attribute

_CHANNEL_BY_CHANNEL = (
    "Identity",
    "Sigmoid",
    "Mul",
    "Relu",
    "LeakyRelu",
    "QuantizeLinear",
    "DequantizeLinear",
)
_QUANTISERS = _CHANNEL_BY_CHANNEL[-2:]


class SplitSlicedConvolutions(Rewrite):
    def add(self, node: NodeProto) -> None:
        runs = self._channel_runs(node)
        if not runs or not self._can_split(node.input[0]):
            self.nodes.append(node)
            return
        for name, run in zip(node.output, runs, strict=True):
            self.nodes.append(onnx.helper.make_node("Identity", [self._part(node.input[0], run)], [name]))

    def _channel_runs(self, node: NodeProto) -> list[slice]:
        """Return the channels of each output, if the node only cuts its input along the channels."""
        if node.op_type not in ("Slice", "Split") or not all(
            name in self.constants for name in node.input[1:]
        ):
            return []
        settings = [self.constants[name].tolist() for name in node.input[1:]]
        if node.op_type == "Slice":
            return [slice(*settings[0], *settings[1])] if settings[2:] in ([[1]], [[1], [1]]) else []
        if settings and attribute(node, "axis").i == 1:
            return [slice(*ends) for ends in pairwise(accumulate(settings[0], initial=0))]
        return []

    def _can_split(self, name: str) -> bool:
        """Return whether the tensor comes from a convolution, by steps that keep its channels apart."""
        if (node := self.writers.get(name)) is None:  # It may be a gain or a shift for each channel.
            return name in self.constants and self.constants[name].shape[1:] == (1, 1)
        if node.op_type == "Conv":
            return attribute(node, "group").i <= 1 and all(map(self._is_weight, filter(None, node.input[1:])))
        values = node.input[:1] if node.op_type in _QUANTISERS else node.input
        is_shift = node.op_type == "Add" and node.input[1] in self.constants
        return (is_shift or node.op_type in _CHANNEL_BY_CHANNEL) and all(map(self._can_split, values))

    def _is_weight(self, name: str) -> bool:
        node = self.writers.get(name)
        return (
            self._is_weight(node.input[0]) if node and node.op_type in _QUANTISERS else name in self.constants
        )

    def _part(self, name: str, run: slice) -> str:
        """Return the name of a tensor that holds this run of the channels. A scalar serves every run."""
        part = f"{name}[{run.start}:{run.stop}]"
        if not name or (name in self.constants and not self.constants[name].ndim):
            return name
        if part in self.constants or part in self.writers:
            return part
        if name in self.constants:
            return self.constant(part, self.constants[name][run])
        node = self.writers[part] = copy.copy(self.writers[name])
        whole = 1 if node.op_type == "Conv" else 0  # Every run reads all of the convolution's input.
        node.input[whole:] = [self._part(source, run) for source in node.input[whole:]]
        node.name = node.output[0] = part
        self.nodes.append(node)
        return part
