"""The calls that only TensorRT-RTX has."""

from typing import Any


def configure_build(trt: Any, config: Any, *, for_this_gpu: bool) -> None:
    config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # Without it a run cannot be captured.
    if for_this_gpu:  # Else the engine suits any RTX card from Ampere on.
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)


def context_settings(trt: Any, engine: Any) -> Any:
    settings = engine.create_runtime_config()
    settings.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
    # By default slow stand-in kernels run first, and a graph would keep them for good.
    settings.dynamic_shapes_kernel_specialization_strategy = (
        trt.DynamicShapesKernelSpecializationStrategy.EAGER
    )
    return settings


def can_capture(context: Any, stream: int) -> bool:
    return bool(context.is_stream_capturable(stream))
