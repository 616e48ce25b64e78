"""Plain, waiting copies between host and device, for work off the per-frame path."""

import math
import threading
from collections.abc import Mapping
from functools import cache

import numpy as np

from foveal.arrays import Array, Floats
from foveal.errors import FovealError
from foveal.frames import Frame
from foveal.gpu.driver import Device, DeviceMemory, Stream, gpu_holding
from foveal.networks import DeviceNetwork, HostNetwork
from foveal.planes import DevicePlane, Plane

_download_lock = threading.Lock()  # A stream follows one producer at a time.


def to_device(device: Device, stream: Stream, values: Array) -> DeviceMemory:
    values = np.ascontiguousarray(values)
    memory = DeviceMemory(device, values.nbytes)
    stream.upload(memory.address, values.ctypes.data, values.nbytes)
    stream.wait()
    return memory


def fill_from_device(values: Array, stream: Stream, address: int) -> Array:
    stream.download(values.ctypes.data, address, values.nbytes)
    stream.wait()
    return values


def allocate_tensors(device: Device, network: DeviceNetwork) -> dict[str, DeviceMemory]:
    return {
        name: DeviceMemory(device, network.max_batch * math.prod(tensor.shape) * tensor.dtype.itemsize)
        for name, tensor in network.tensors.items()
    }


def to_host(frame: Frame) -> Frame:
    """The frame with its pixels in host memory."""
    return frame.with_planes(*map(_host_plane, frame.planes))


@cache
def _download_stream(gpu: int) -> tuple[Device, Stream]:
    device = Device(gpu)
    with device:
        return device, Stream(device)


def _host_plane(plane: Plane) -> Array:
    if not isinstance(plane, DevicePlane):
        return plane
    gpu = gpu_holding(plane.address)
    if gpu is None:
        raise FovealError("The frame's GPU memory has been freed. Keep its owner alive while it is in use.")
    reaches = [(side - 1) * step for side, step in zip(plane.shape, plane.strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    span = np.empty(sum(map(abs, reaches)) + 1, np.uint8)
    device, stream = _download_stream(gpu)
    with _download_lock, device:
        stream.follow(plane.stream)
        fill_from_device(span, stream, plane.address - before)
    return np.ndarray(plane.shape, np.uint8, span, before, plane.strides)


class ThroughHost(HostNetwork):
    """A device network's raw outputs as NumPy arrays."""

    def __init__(self, network: DeviceNetwork) -> None:
        self._network = network
        self.spec, self.max_batch, self.description = network.spec, network.max_batch, network.description

    def __call__(self, images: Floats) -> Mapping[str, Array]:
        tensors, input_name = self._network.tensors, self.spec.input_name
        device = Device(self._network.gpu)
        with device:
            stream = Stream(device)
            memory = allocate_tensors(device, self._network)
            addresses = {name: block.address for name, block in memory.items()}
            values = np.ascontiguousarray(images, tensors[input_name].dtype)
            stream.upload(addresses[input_name], values.ctypes.data, values.nbytes)
            self._network.enqueue(len(images), addresses, stream.number)
            return {
                name: fill_from_device(np.empty((len(images), *shape), dtype), stream, addresses[name])
                for name, (shape, dtype) in tensors.items()
                if name != input_name
            }
