"""Which network runs a model file on this machine. Only the chosen library is imported."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from foveal.errors import FovealError
from foveal.gpu.presence import has_gpu

if TYPE_CHECKING:
    from foveal.networks import DeviceNetwork, HostNetwork

Backend = Literal["auto", "tensorrt", "onnxruntime-gpu", "cpu"]

_ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".cfg", ".weights")


def is_engine(path: Path) -> bool:
    from foveal.build.plans import is_plan

    with path.open("rb") as file:
        return is_plan(file.read(4)) or path.suffix.lower() in _ENGINE_SUFFIXES


def open_network(path: Path, backend: Backend, gpu: int) -> "HostNetwork | DeviceNetwork":
    if backend not in get_args(Backend):
        raise FovealError(f"Unknown back end {backend!r}. Use one of {', '.join(get_args(Backend))}.")
    if not path.is_file():
        raise FovealError(f"There is no model file {path}.")
    if is_engine(path):
        return _open_engine(path, backend, gpu)
    if path.suffix.lower() in _CHECKPOINT_SUFFIXES:
        raise FovealError(
            f"{path} is a checkpoint. Make an ONNX file of it with `foveal export`, and run that."
        )
    if backend == "auto":
        backend = _fastest_backend()
    if backend == "tensorrt":
        from foveal.build.engines import cached_network

        return cached_network(path, gpu)
    if backend == "onnxruntime-gpu":
        from foveal.networks.onnx_runtime_gpu import OnnxGpuNetwork

        return OnnxGpuNetwork(path, gpu)
    from foveal.networks.onnx_runtime import OnnxCpuNetwork

    return OnnxCpuNetwork(path)


def _open_engine(path: Path, backend: Backend, gpu: int) -> "DeviceNetwork":
    if backend in ("auto", "tensorrt") and has_gpu():
        from foveal.networks.tensorrt import TensorRTNetwork

        return TensorRTNetwork(path, gpu)
    from foveal.build.plans import describe_engine

    describe_engine(path)  # A fault in the file is the first thing to hear of.
    reason = f"the back end is {backend}" if has_gpu() else "this machine has no working NVIDIA GPU"
    raise FovealError(f"{path} is a TensorRT engine, and {reason}. Run the ONNX file that it was built from.")


def _fastest_backend() -> Backend:
    if not has_gpu():
        return "cpu"
    from foveal.build.installed import INSTALL_HINT, installed_module

    if installed_module():
        return "tensorrt"
    from foveal.networks.onnx_runtime import has_cuda_provider

    if has_cuda_provider():
        return "onnxruntime-gpu"
    logging.getLogger("foveal").warning(
        "This machine has a GPU but no TensorRT, so the model runs on the CPU. %s", INSTALL_HINT
    )
    return "cpu"
