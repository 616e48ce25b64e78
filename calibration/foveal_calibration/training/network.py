"""An ONNX graph as a torch module that can be trained, and written back."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import onnx
import torch
from onnx import NodeProto, helper, numpy_helper
from torch import Tensor, nn

from foveal.build.half import is_quantised
from foveal.errors import FovealError
from foveal_calibration.int8.qdq import read_with_qdq
from foveal_calibration.int8.shifting import find_shifts
from foveal_calibration.training.operators import OPERATORS, fake_quantise

_LAYERS = ("Conv", "Gemm", "MatMul")
_PASS_ON = ("QuantizeLinear", "DequantizeLinear", "Identity")
# After their first input, these take settings rather than tensors.
_WITH_SETTINGS = ("Pad", "ReduceMax", "ReduceMean", "ReduceSum", "Reshape", "Resize", "Slice", "Split")
_BIAS_UNIT = 0.05
_INT8_BIAS_UNIT = 0.25  # Weights must move slowly, or they lose calibration's rounding. Biases need not.
_RATE_PER_LAYER = 0.8
_SLOWEST_RATE = 0.25


class Weight(nn.Module):
    """Values stored as multiples of `unit`, so that one learning rate suits every layer.

    Folded batch norm leaves channels of very different sizes. A step relative to the channel's size is the
    step that the layer would have taken before folding.
    """

    unit: Tensor

    def __init__(self, values: Tensor, rate: float, bias_unit: float | None) -> None:
        super().__init__()
        if bias_unit:
            unit = torch.tensor(bias_unit)
        else:
            typical = float(values.square().mean().sqrt()) or values[0].numel() ** -0.5
            unit = values.square().mean(tuple(range(1, values.ndim)), keepdim=True).sqrt()
            unit = unit.clamp_min(typical / 10)
        self.register_buffer("unit", unit * rate, persistent=False)
        self.multiples = nn.Parameter(values / self.unit)

    def forward(self) -> Tensor:
        return self.multiples * self.unit


class GraphNetwork(nn.Module):
    """Maps N x 3 x H x W, for any N, to the graph's outputs. The first `frozen` layers do not learn."""

    def __init__(self, model: onnx.ModelProto, frozen: int = 0, device: torch.device | str = "cpu") -> None:
        super().__init__()
        self._model, graph = model, model.graph
        if unknown := sorted({node.op_type for node in graph.node} - set(OPERATORS)):
            raise FovealError(
                f"Foveal cannot train through {', '.join(unknown)}. Train this model in PyTorch."
            )
        self._constants = {tensor.name: _tensor(tensor).to(device) for tensor in graph.initializer}
        layers = list(self._layers())
        if frozen >= len(layers):
            raise FovealError(
                f"The model has {len(layers)} layers, so --freeze {frozen} leaves none to train."
            )
        fixed = {name for _, names in layers[:frozen] for name in names}
        rates, bias_unit = _rates(graph), _INT8_BIAS_UNIT if is_quantised(model) else _BIAS_UNIT
        learning = {
            name: Weight(self._constants[name].cpu(), rates[node.output[0]], bias_unit if position else None)
            for node, names in layers
            for position, name in enumerate(names)
            if name not in fixed
        }
        shifts = find_shifts(read_with_qdq(model)) if is_quantised(model) else {}
        # For a convolution's bias: its weights, its input's shifts, and what those first added to its output.
        self._shifted: dict[str, tuple[str, Tensor, Tensor]] = {}
        for node, names in layers:
            if node.op_type == "Conv" and node.input[0] in shifts and names[1:]:
                own = torch.tensor(shifts[node.input[0]], dtype=torch.float32, device=device)
                self._shifted[names[1]] = names[0], own, _shift_output(self._constants[names[0]], own)
        for name in learning:
            del self._constants[name]
        self._names, self.weights = list(learning), nn.ModuleList(learning.values()).to(device)
        self._steps = [(node, _attributes(node), self._settings(node)) for node in graph.node]
        self._outputs = [output.name for output in graph.output]
        self._last_reader = {name: node for node, _, _ in self._steps for name in node.input}

    def _layers(self) -> Iterator[tuple[NodeProto, list[str]]]:
        """Yield each layer, with the names of its weight and bias."""
        origin = {name: name for name in self._constants}
        for node in self._model.graph.node:
            if node.op_type in _PASS_ON and node.input[0] in origin:
                origin[node.output[0]] = origin[node.input[0]]
            elif node.op_type in _LAYERS and (
                names := [origin[name] for name in node.input if name in origin]
            ):
                yield node, names

    def _settings(self, node: NodeProto) -> dict[str, Any]:
        """Return the node's inputs that are not tensors."""
        names = node.input[1:] if node.op_type in _WITH_SETTINGS else []
        given = {name: self._constants[name].tolist() for name in names if name in self._constants}
        return given | {"": None}  # ONNX's name for an optional input that is left out.

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        values = self._constants | self._current_weights()
        values[self._model.graph.input[0].name] = images.contiguous(memory_format=torch.channels_last)
        for node, attributes, settings in self._steps:
            inputs = [settings[name] if name in settings else values[name] for name in node.input]
            if node.op_type == "Reshape" and inputs[1][0] > 0:  # The graph is for one image.
                inputs[1] = [inputs[1][0] * len(images), *inputs[1][1:]]
            if node.op_type == "Conv" and node.input[-1] in self._shifted:
                inputs[2] = self._bias_for(node.input[2], inputs[2], inputs[1])
            results = OPERATORS[node.op_type](*inputs, **attributes)
            values.update(zip(node.output, results if isinstance(results, tuple) else [results], strict=True))
            for name in node.input:
                if self._last_reader[name] is node and name not in self._outputs:
                    values.pop(name, None)
        return {name: values[name].float() for name in self._outputs}

    def _bias_for(self, name: str, bias: Tensor, weights: Tensor) -> Tensor:
        """Return a bias that undoes its input's shift, which would magnify every change of the weights."""
        _, shifts, first_output = self._shifted[name]
        return bias - (_shift_output(weights, shifts) - first_output)

    def _current_weights(self) -> dict[str, Tensor]:
        return {name: weight() for name, weight in zip(self._names, self.weights, strict=True)}

    @torch.no_grad()
    def to_model(self) -> onnx.ModelProto:
        """Return the model with the current weights. Quantised ones are rounded to their INT8 values."""
        values = self._current_weights()
        for node, attributes, _ in self._steps:
            if node.op_type == "QuantizeLinear" and (name := node.input[0]) in values:
                values[name] = fake_quantise(values[name], self._constants[node.input[1]], **attributes)
        for name, (weights, _, _) in self._shifted.items():
            if name in values and weights in values:
                values[name] = self._bias_for(name, values[name], values[weights])
        model = copy.deepcopy(self._model)
        for tensor in model.graph.initializer:
            if tensor.name in values:
                tensor.CopyFrom(numpy_helper.from_array(values[tensor.name].cpu().numpy(), tensor.name))
        return model


def _tensor(stored: onnx.TensorProto) -> Tensor:
    tensor = torch.tensor(numpy_helper.to_array(stored))
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _attributes(node: NodeProto) -> dict[str, Any]:
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return given | {"num_outputs": len(node.output)} if node.op_type == "Split" else given


def _shift_output(weights: Tensor, shifts: Tensor) -> Tensor:
    """Return what the shifts of its input's channels add to each output channel of a convolution."""
    of_group = shifts.reshape(-1, weights.shape[1])
    return (weights.sum((2, 3)) * of_group.repeat_interleave(len(weights) // len(of_group), 0)).sum(1)


def _rates(graph: onnx.GraphProto) -> dict[str, float]:
    """Return each tensor's share of the learning rate, which is smaller further from the head."""
    rates = defaultdict(lambda: _SLOWEST_RATE, {output.name: 1.0 for output in graph.output})
    for node in reversed(graph.node):
        rate = max(rates[name] for name in node.output) * (_RATE_PER_LAYER if node.op_type in _LAYERS else 1)
        for name in node.input:
            rates[name] = max(rates[name], rate)
    return rates
