"""Which network runs a model file on this machine."""

from pathlib import Path
from typing import Literal

from foveal.networks import DeviceNetwork, HostNetwork

Backend = Literal["auto", "tensorrt", "onnxruntime-gpu", "cpu"]


def open_network(path: Path, backend: Backend, gpu: int) -> HostNetwork | DeviceNetwork:
    from foveal.networks.onnx_runtime import OnnxCpuNetwork

    return OnnxCpuNetwork(path)
