"""The calls that only TensorRT-RTX has."""

import hashlib
from contextlib import suppress
from typing import Any

from foveal.files.cache import read_entry, write_entry


def configure_build(trt: Any, config: Any, *, for_this_gpu: bool) -> None:
    config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # Without it a run cannot be captured.
    if for_this_gpu:  # Else the engine suits any RTX card from Ampere on.
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)


class Contexts:
    """Settings for an engine's contexts. TensorRT-RTX compiles kernels as it runs, so they are cached."""

    def __init__(self, trt: Any, engine: Any, plan: bytes, machine: str) -> None:
        self.settings = settings = engine.create_runtime_config()
        settings.set_execution_context_allocation_strategy(
            trt.ExecutionContextAllocationStrategy.USER_MANAGED
        )
        # By default slow stand-in kernels run first, and a graph would keep them for good.
        eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        settings.dynamic_shapes_kernel_specialization_strategy = eager
        self._name = f"{hashlib.sha256(machine.encode() + plan).hexdigest()[:24]}.rtx"
        self._kernels = settings.create_runtime_cache()
        with suppress(OSError):
            self._kernels.deserialize(read_entry("kernels", self._name))
        settings.set_runtime_cache(self._kernels)

    def after_first_run(self, context: Any, stream: int) -> bool:
        """Keep the new kernels, and say whether a run can be captured."""
        write_entry("kernels", self._name, bytes(self._kernels.serialize()))
        return bool(context.is_stream_capturable(stream))
