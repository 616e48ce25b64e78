"""A model whose network is a PyTorch module."""

import io
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from unittest import mock

import onnx
import torch
from torch import nn

from foveal.arrays import Array, Floats
from foveal.errors import FovealError
from foveal.networks import HostNetwork
from foveal.spec import ModelSpec
from foveal_export.checkpoint import Checkpoint
from foveal_export.errors import running_source
from foveal_export.graph.graph import OPSET, Graph


@dataclass
class TorchCheckpoint(Checkpoint):
    """`network` takes N x 3 x H x W and gives a tuple in the order of `spec.output_names`."""

    network: nn.Module

    def __post_init__(self) -> None:
        self.network.eval()

    def graph(self) -> Graph:
        size = self.spec.input.width, self.spec.input.height
        content = io.BytesIO()
        # The tracing exporter is deprecated, but it is the only one that writes a valid opset 17.
        # When it fails, it would log the whole graph to standard output.
        with (
            running_source(f"PyTorch cannot trace this model at {size[0]}x{size[1]}"),
            torch.no_grad(),
            warnings.catch_warnings(),
            mock.patch.object(torch._C, "_jit_onnx_log"),
        ):
            warnings.simplefilter("ignore")
            torch.onnx.export(
                self.network,
                (torch.zeros(1, 3, size[1], size[0]),),
                content,  # type: ignore[arg-type]
                input_names=["images"],
                output_names=self.spec.output_names,
                opset_version=OPSET,
                do_constant_folding=False,  # Graph folds them, and keeps the weights' names.
                dynamo=False,
            )
        return Graph.from_model(onnx.load_model_from_string(content.getvalue()), size)

    def host_network(self) -> HostNetwork:
        return TorchCpuNetwork(self.network, self.spec)


class TorchCpuNetwork(HostNetwork):
    description = "PyTorch on the CPU"

    def __init__(self, network: nn.Module, spec: ModelSpec) -> None:
        self._network = network
        self.spec = spec
        self.max_batch = spec.input.max_batch

    def __call__(self, images: Floats) -> Mapping[str, Array]:
        height, width = images.shape[2:]
        with torch.no_grad(), running_source(f"The model does not run at {width}x{height}"):
            outputs = self._network(torch.from_numpy(images))
        return {name: output.numpy() for name, output in zip(self.spec.output_names, outputs, strict=True)}


def load_weights(module: nn.Module, weights: Mapping[str, torch.Tensor], what: str) -> None:
    """Load every weight or none, and refuse by name those that do not fit."""
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        detail = " ".join(str(error).split()[5:])[:300]
        raise FovealError(
            f"The weights do not fit {what}: {detail} ... Pass the model itself to foveal_export.export()."
        ) from error
