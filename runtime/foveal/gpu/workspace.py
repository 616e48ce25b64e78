"""The memory that a detector's kernels work in."""

import ctypes
from collections.abc import Sequence

import numpy as np

from foveal.arrays import Array
from foveal.detections import Detections
from foveal.gpu import records
from foveal.gpu.driver import Device, DeviceMemory, PinnedMemory, Stream
from foveal.gpu.tables import model_record
from foveal.gpu.transfer import allocate_tensors, to_device
from foveal.gpu.upload import Staged
from foveal.networks import DeviceNetwork
from foveal.thresholds import MAX_CANDIDATES, Thresholds

_FIRST_KEY_CAPACITY = 1 << 16
_KEY_BYTES, _BOX_BYTES, _INT_BYTES = 8, 16, 4
_SETTINGS_BYTES = ctypes.sizeof(records.Settings)


class Workspace:
    """What varies between calls lies in one control block, so one graph serves every frame and setting."""

    def __init__(self, device: Device, stream: Stream, network: DeviceNetwork, max_detections: int) -> None:
        self._device = device
        self._spec = spec = network.spec
        self._names = spec.names
        self._batch = batch = network.max_batch
        self.tensors = allocate_tensors(device, network)
        self.addresses = {name: memory.address for name, memory in self.tensors.items()}
        record = model_record(network, self.addresses, max_detections)

        taps = spec.input.width + spec.input.height
        self._source_bytes = (ctypes.sizeof(records.Source) + taps * ctypes.sizeof(records.Tap) + 7) // 8 * 8
        record.source_bytes = self._source_bytes
        self._host_control = PinnedMemory(device, self._control_bytes(batch))
        self.control = DeviceMemory(device, self._control_bytes(batch))
        self._settings = records.Settings.from_address(self._host_control.handle)
        self._sources = [
            records.Source.from_address(self._host_control.handle + self._control_bytes(image))
            for image in range(batch)
        ]
        self._thresholds: Thresholds | None = None
        self._most_keys = spec.box_count * len(spec.labels)
        self.reserve_keys(_FIRST_KEY_CAPACITY)

        self._held: dict[str, DeviceMemory | PinnedMemory] = {
            "class_ids": to_device(device, stream, np.array(spec.class_ids, np.int32)),
            "boxes": DeviceMemory(device, batch * spec.box_count * _BOX_BYTES),
            "kept_boxes": DeviceMemory(device, batch * max_detections * _BOX_BYTES),
            "kept_classes": DeviceMemory(device, batch * max_detections * _INT_BYTES),
            "group_counts": DeviceMemory(device, batch * record.groups * _INT_BYTES),
        }
        self._boxes = self._result("found_boxes", (max_detections, 4), np.float32)
        self._scores = self._result("found_scores", (max_detections,), np.float32)
        self._ids = self._result("found_ids", (max_detections,), np.int32)
        self._totals = self._result("found_totals", (2,), np.int32)
        for field, memory in self._held.items():
            setattr(record, field, memory.address)
        self.model = to_device(device, stream, np.frombuffer(bytes(record), np.uint8))

    def _control_bytes(self, images: int) -> int:
        return _SETTINGS_BYTES + images * self._source_bytes

    def _result(self, field: str, shape: tuple[int, ...], dtype: type) -> Array:
        # The kernel writes the few results straight to host memory, which saves a copy's latency.
        memory = PinnedMemory(self._device, self._batch * int(np.prod(shape)) * np.dtype(dtype).itemsize)
        self._held[field] = memory
        return memory.array.view(dtype).reshape(self._batch, *shape)

    def reserve_keys(self, count: int) -> None:
        count = min(count, self._most_keys)
        self._keys = DeviceMemory(self._device, self._batch * count * _KEY_BYTES)
        self._settings.keys, self._settings.key_capacity = self._keys.address, count

    @property
    def key_capacity(self) -> int:
        return int(self._settings.key_capacity)

    def describe(self, staged: Sequence[Staged], thresholds: Thresholds) -> None:
        """Fill in the host's copy of the control block."""
        for source, (sampling, components) in zip(self._sources, staged, strict=False):
            ctypes.memmove(ctypes.addressof(source), sampling.record, len(sampling.record))
            source.components = components
        if thresholds != self._thresholds:
            self._thresholds, settings = thresholds, self._settings
            settings.rank_floor = thresholds.rank_floor(self._spec)
            settings.iou, settings.objectness = thresholds.iou, thresholds.objectness
            settings.multi_label, settings.agnostic = bool(thresholds.multi_label), bool(thresholds.agnostic)

    def send_control(self, batch: int, stream: Stream) -> None:
        """This also zeroes each image's candidate count."""
        stream.upload(self.control.address, self._host_control.handle, self._control_bytes(batch))

    def most_candidates(self, batch: int) -> int:
        return int(max(self._totals[:batch, 1].tolist()))

    def detections(self, batch: int) -> list[Detections]:
        return [
            Detections(
                self._boxes[image, :count].copy(),
                self._scores[image, :count].copy(),
                self._ids[image, :count].copy(),
                self._names,
                candidates > MAX_CANDIDATES,
            )
            for image, (count, candidates) in enumerate(self._totals[:batch].tolist())
        ]
