"""What a pipeline needs of a network. Subclass one of these to give `Detector` your own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from foveal.arrays import Array, Floats
from foveal.spec import ModelSpec


class HostNetwork(ABC):
    """Runs between NumPy arrays, on the CPU path."""

    spec: ModelSpec
    max_batch: int
    description: str

    @abstractmethod
    def __call__(self, images: Floats) -> Mapping[str, Array]:
        """N x 3 x H x W in; each output by name, batch first."""

    def with_threads(self, count: int) -> "HostNetwork | None":
        """Return a copy that runs on `count` threads and may be called twice at once, if there can be one."""
        return None


class Tensor(NamedTuple):
    """One image's share of a packed, batch-first float32 or float16 tensor."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class DeviceNetwork(ABC):
    """Runs on a stream between device addresses, on the GPU path.

    `tensors` holds the input, under `spec.input_name`, and every output. `capturable` says that
    `enqueue` may be recorded in a CUDA graph once it has run plainly at that batch size.
    """

    spec: ModelSpec
    max_batch: int
    description: str
    gpu: int
    tensors: Mapping[str, Tensor]
    capturable: bool

    @abstractmethod
    def enqueue(self, batch: int, addresses: Mapping[str, int], stream: int) -> None:
        """Run `batch` images after the work already on `stream`, and before any that follows."""

    def close(self) -> None:  # noqa: B027
        """Release device memory now rather than at garbage collection."""
