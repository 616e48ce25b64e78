"""Gets a batch of frames to where the kernels can read them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foveal.arrays import Array
from foveal.errors import FovealError
from foveal.frames import Frame, PixelFormat
from foveal.gpu.driver import Device, DeviceMemory, PinnedMemory, Stream
from foveal.gpu.sampling import Sampling, sampling
from foveal.planes import DevicePlane
from foveal.spec import Input

Component = tuple[int, int, int]  # Address, row step and column step.
_Location = tuple[int, tuple[int, ...], tuple[int, ...]]  # Address, shape and strides.

_CHANNELS: dict[PixelFormat, tuple[int, int, int]] = {"bgr": (0, 1, 2), "bgrx": (0, 1, 2), "rgb": (2, 1, 0)}


class Staged(NamedTuple):
    sampling: Sampling
    components: tuple[Component, ...]


class Uploader:
    """Owns the buffers of one batch; they are in use until the kernels have read it."""

    def __init__(self, device: Device, target: Input) -> None:
        self._device = device
        self._target = target
        self._buffers: dict[tuple[int, int], tuple[PinnedMemory, DeviceMemory | None]] = {}

    def stage(self, frames: Sequence[Frame], stream: Stream) -> list[Staged]:
        staged = []
        for slot, frame in enumerate(frames):
            how = sampling(
                self._target,
                frame.width,
                frame.height,
                frame.format,
                frame.matrix,
                frame.full_range,
                not frame.on_device,
            )
            planes = [
                self._await(plane, stream)
                if isinstance(plane, DevicePlane)
                else self._upload(plane, how.rows[index], (slot, index), stream)
                for index, plane in enumerate(frame.planes)
            ]
            staged.append(Staged(how, _components(frame.format, planes)))
        return staged

    def _await(self, plane: DevicePlane, stream: Stream) -> _Location:
        if not self._device.owns(plane.address):  # Another context's streams cannot be waited for.
            raise FovealError(
                f"The frame is not in the memory of GPU {self._device.index}'s primary context. Move it "
                "there; with PyCUDA, import pycuda.autoprimaryctx instead of pycuda.autoinit."
            )
        stream.follow(plane.stream)
        return plane.address, plane.shape, plane.strides

    def _upload(self, plane: Array, rows: Array, key: tuple[int, int], stream: Stream) -> _Location:
        size = len(rows) * plane[0].size
        if key not in self._buffers or self._buffers[key][0].size < size:
            self._buffers.pop(key, None)
            on_gpu = None if self._device.shares_host_memory else DeviceMemory(self._device, size)
            self._buffers[key] = PinnedMemory(self._device, size), on_gpu
        pinned, on_gpu = self._buffers[key]
        packed = pinned.array[:size].reshape(len(rows), *plane.shape[1:])
        if len(rows) == len(plane):
            packed[:] = plane
        elif plane.flags.c_contiguous:
            np.take(plane, rows, axis=0, out=packed, mode="clip")  # The default mode copies twice.
        else:
            packed[:] = plane[rows]  # `take` would first copy every row.
        if on_gpu:
            stream.upload(on_gpu.address, pinned.handle, size)
        return (on_gpu or pinned).address, packed.shape, packed.strides


def _components(format: PixelFormat, planes: list[_Location]) -> tuple[Component, ...]:
    address, _, (row, column, *channel) = planes[0]
    if format in _CHANNELS:
        return tuple((address + index * channel[0], row, column) for index in _CHANNELS[format])
    luma = (address, row, column)
    if format == "grey":
        return luma, luma, luma
    if format == "yuyv":
        address += channel[0]
    else:
        address, shape, (row, column, *channel) = planes[1]
        if shape[2:] == (2,):
            return luma, (address, row, column), (address + channel[0], row, column)
    return luma, (address, row, 2 * column), (address + column, row, 2 * column)
