"""ONNX Runtime's CUDA provider as the network, for machines without TensorRT."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout

from foveal.errors import FovealError
from foveal.files import StrPath
from foveal.gpu.driver import Device, Stream
from foveal.networks import DeviceNetwork
from foveal.networks.onnx_runtime import CUDA_PROVIDER, describe, has_cuda_provider, onnxruntime, open_session


class OnnxGpuNetwork(DeviceNetwork):
    capturable = False

    def __init__(self, model: StrPath, gpu: int = 0) -> None:
        if not has_cuda_provider():
            raise FovealError(
                "This ONNX Runtime has no CUDA support. Uninstall onnxruntime, then install Foveal with the "
                "ort-cuda13 extra."
            )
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
            raise FovealError(
                "ONNX Runtime could not load CUDA or cuDNN. Install Foveal with the ort-cuda13 extra, "
                "or pass --backend cpu."
            )
        self._session.disable_fallback()
        self.spec, self.tensors = describe(self._session, model)
        self.max_batch = self.spec.input.max_batch
        self.description = f"ONNX Runtime on {device.name}"
        self._input_name = self.spec.input_name

    def enqueue(self, batch: int, addresses: Mapping[str, int], stream: int) -> None:
        binding = self._session.io_binding()
        for name, (shape, dtype) in self.tensors.items():
            bind = binding.bind_input if name == self._input_name else binding.bind_output
            bind(name, "cuda", self.gpu, dtype.type, (batch, *shape), addresses[name])
        self._stream.follow(stream)
        self._session.run_with_iobinding(binding)
        self._stream.wait()

    def close(self) -> None:
        self._session = None
