"""ONNX Runtime's CUDA provider as the network, for machines without TensorRT."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout

from foveal import file_limits
from foveal.errors import BackendError, raise_if_out_of_memory
from foveal.files import StrPath
from foveal.gpu.driver import Device, Stream
from foveal.gpu.transfer import ThroughHost
from foveal.networks import DeviceNetwork
from foveal.networks.backends import has_quantisers
from foveal.networks.onnx_runtime import CUDA_PROVIDER, describe, onnxruntime, open_session
from foveal.probe import check_probe


class OnnxGpuNetwork(DeviceNetwork):
    capturable = False

    def __init__(self, model: StrPath, gpu: int = 0) -> None:
        self.gpu = gpu
        device = Device(gpu)
        with device, redirect_stdout(sys.stderr):  # It prints its failures, where JSON lines may be going.
            if hasattr(onnxruntime, "preload_dlls"):  # Not in 1.20.
                onnxruntime.preload_dlls()
            self._stream = Stream(device)  # The provider is tied to one stream for good.
            settings = {
                "device_id": str(gpu),
                "user_compute_stream": str(self._stream.number),
                "use_tf32": "0",
            }
            self._session = open_session(model, [(CUDA_PROVIDER, settings)])
        if CUDA_PROVIDER not in self._session.get_providers():
            raise BackendError(
                "ONNX Runtime could not load CUDA or cuDNN. Install Foveal with the ort-cuda13 extra, "
                "or pass --backend cpu."
            )
        self._session.disable_fallback()
        self.spec, self.tensors = describe(self._session, model)
        self.metadata: Mapping[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.max_batch = self.spec.input.max_batch
        self.description = f"ONNX Runtime on {device.name}"
        self._input_name = self.spec.input_name

    def enqueue(self, batch: int, addresses: Mapping[str, int], stream: int) -> None:
        binding = self._session.io_binding()
        for name, (shape, dtype) in self.tensors.items():
            bind = binding.bind_input if name == self._input_name else binding.bind_output
            bind(name, "cuda", self.gpu, dtype.type, (batch, *shape), addresses[name])
        self._stream.follow(stream)
        try:
            self._session.run_with_iobinding(binding)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise_if_out_of_memory(error, "the model")
            raise BackendError(
                f"ONNX Runtime could not run the model on the GPU. It said: {error}"
            ) from error
        self._stream.wait()

    def close(self) -> None:
        self._session = None


def checked_network(model: StrPath, gpu: int) -> OnnxGpuNetwork:
    """The model on the GPU, once it has passed its probe there."""
    network = OnnxGpuNetwork(model, gpu)
    floats = "fp32" if network.tensors[network.spec.input_name].dtype == "float32" else "fp16"
    precision = "int8" if has_quantisers(file_limits.GRAPH.read_bytes(model)) else floats
    check_probe(ThroughHost(network), network.metadata, precision, "Try another back end.")
    return network
