"""ONNX Runtime as the network. Other modules take the library from here."""

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from foveal.arrays import Array, Floats
from foveal.errors import FovealError
from foveal.files import StrPath
from foveal.networks import HostNetwork, Tensor
from foveal.spec import ModelSpec
from foveal.spec_files import spec_in_metadata

# Unless told before its import, ONNX Runtime stores a device id and reports on each model to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnxruntime = import_module("onnxruntime")

_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_FATAL_ONLY = 4  # Failures arrive as exceptions; the log would repeat them.
CUDA_PROVIDER = "CUDAExecutionProvider"


def has_cuda_provider() -> bool:
    return CUDA_PROVIDER in onnxruntime.get_available_providers()


def open_session(model: StrPath | bytes, providers: Sequence[Any] = ("CPUExecutionProvider",)) -> Any:
    """A session that computes what the graph says: Q/DQ nodes are simulated, not fused into integer code."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    # Spinning workers halve the speed as soon as anything else, such as a video decoder, needs a core.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(
            model if isinstance(model, bytes) else Path(model).read_bytes(), options, list(providers)
        )
    except OSError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise FovealError(
            f"{_name(model)} is not an ONNX file that runs, or is cut short. Copy it again, or make one "
            f"with `foveal export`. ONNX Runtime said: {error}"
        ) from error


def _name(model: StrPath | bytes) -> StrPath:
    return "The model" if isinstance(model, bytes) else model


def describe(session: Any, model: StrPath | bytes) -> tuple[ModelSpec, dict[str, Tensor]]:
    """The session's spec and tensors, checked against each other."""
    spec = spec_in_metadata(session.get_modelmeta().custom_metadata_map, _name(model))
    tensors = {
        tensor.name: Tensor(
            tuple(side if isinstance(side, int) else 0 for side in tensor.shape[1:]),
            np.dtype(_DTYPES[tensor.type]),
        )
        for tensor in (*session.get_inputs(), *session.get_outputs())
        if tensor.type in _DTYPES
    }
    spec.check_tensors({name: tensor.shape for name, tensor in tensors.items()})
    return spec, tensors


class OnnxCpuNetwork(HostNetwork):
    """`model` is a path or a serialised model."""

    description = "ONNX Runtime on the CPU"

    def __init__(self, model: StrPath | bytes) -> None:
        self._session = open_session(model)
        self.spec, tensors = describe(self._session, model)
        self.max_batch = self.spec.input.max_batch
        self._input_name = self.spec.input_name
        self._input_dtype = tensors[self._input_name].dtype
        self._output_names = self.spec.output_names

    def __call__(self, images: Floats) -> Mapping[str, Array]:
        feed = {self._input_name: images.astype(self._input_dtype, copy=False)}
        return dict(zip(self._output_names, self._session.run(self._output_names, feed), strict=True))
