"""The camera loop on NVDEC's own frames. The emulator has no video decoder."""

import numpy as np
import pytest

from foveal import Detector
from foveal.camera import Camera, CameraLoop
from foveal.networks.onnx_runtime import OnnxCpuNetwork
from foveal.sources import jetson
from support.cameras import moving_blob, write_clip
from support.devices import DeviceReplay, HostBehindDevice, real_only
from support.heads import head_outputs, head_spec

pytestmark = [
    pytest.mark.gpu,
    real_only,
    pytest.mark.skipif(jetson.is_jetson(), reason="a Jetson decodes through GStreamer"),
]
LEFT_HALF = [[0, 0], [0.49, 0], [0.49, 1], [0, 1]]


@pytest.mark.parametrize(
    "keys", [{}, {"hide": [LEFT_HALF]}, {"motion": True}, {"tiles": "2x2"}], ids=lambda keys: "".join(keys)
)
def test_both_decoders_give_the_same_results(blob_model, tmp_path, keys):
    pictures = moving_blob(8, scale=4)
    path = write_clip(tmp_path / "a.mp4", pictures + pictures[-1:] * 40 + pictures)
    with Detector(HostBehindDevice(OnnxCpuNetwork(blob_model))) as detector:
        found, expected = (
            list(CameraLoop(detector, [Camera(str(path), decoder=decoder, **keys)]))
            for decoder in ("auto", "software")
        )
    assert found[0].capture.frame.on_device
    assert any(len(result.detections) for result in expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.skipped == theirs.skipped
        assert np.array_equal(ours.detections.boxes, theirs.detections.boxes)


def test_graphs_are_recorded_while_decoders_run(tmp_path, caplog):
    path, spec = write_clip(tmp_path / "a.mp4", moving_blob(40, scale=4) * 20), head_spec()
    cameras = [Camera(str(path), name) for name in "abcd"]
    detectors = [Detector(DeviceReplay(spec, head_outputs(spec, 4))) for _ in range(9)]
    with CameraLoop(detectors.pop(), cameras) as loop:
        for number, result in enumerate(loop, 1):
            assert result.capture.frame.on_device
            if detectors and not number % 100:
                loop.reconfigure(detectors.pop(), cameras, [])
    assert (number, detectors) == (3200, [])
    assert "cannot run as a CUDA graph" not in caplog.text
