"""Each GPU network against the CPU path, on real weights. The emulator cannot run these."""

import cv2
import pytest

from foveal import Detector
from foveal.build.engines import build_engine
from foveal.build.installed import installed_module
from foveal.build.targets import BuildOptions
from foveal.cpu.boxes import count_matches
from foveal.networks.onnx_runtime import OnnxCpuNetwork, has_cuda_provider
from support.both_paths import assert_same_objects
from support.devices import HostBehindDevice, real_only

pytestmark = [pytest.mark.gpu, real_only]
MODELS = ["yolov8n.pt", "retinanet_r18.pth"]


@pytest.fixture(scope="module")
def photographs(shared):
    return [cv2.imread(str(path)) for path in sorted((shared / "coco" / "val").iterdir())[:22]]


@pytest.fixture(params=MODELS)
def name(request, shared):
    if not (shared / "models" / request.param).exists():
        pytest.skip(f"{request.param} is not in the data; the GPU kit leaves RetinaNet out")
    return request.param


@pytest.fixture
def model(exported, name):
    return exported(name, "--stock", "--size", "512", "--batch", "4")


def assert_agrees(detector, model, photographs, *, half):
    found, expected = detector.batch(photographs), Detector(model, backend="cpu").batch(photographs)
    tolerance = {"pixels": 3, "score": 0.03} if half else {}
    matched = sum(count_matches(*pair, **tolerance) for pair in zip(found, expected, strict=True))
    total = max(sum(map(len, found)), sum(map(len, expected)), 50)
    assert matched / total >= (0.9 if half else 0.99)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_pytorch(shared, name, model, photographs, precision, caplog):
    from foveal_export import open_checkpoint
    from foveal_export.torch_device import TorchDeviceNetwork

    source = open_checkpoint(shared / "models" / name, size=512, batch=4, stock=True)
    with Detector(TorchDeviceNetwork(source.network, source.spec, half=precision == "fp16")) as detector:
        assert_agrees(detector, model, photographs, half=precision == "fp16")
    assert "cannot run as a CUDA graph" not in caplog.text


@pytest.mark.skipif(not installed_module(), reason="needs TensorRT")
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_tensorrt(model, photographs, precision, tmp_path, caplog):
    build_engine(model, tmp_path / "m.engine", BuildOptions(precision))
    with Detector(tmp_path / "m.engine") as detector:
        assert_agrees(detector, model, photographs, half=precision == "fp16")
    assert "cannot run as a CUDA graph" not in caplog.text


@pytest.mark.skipif(not has_cuda_provider(), reason="needs onnxruntime-gpu")
def test_onnx_runtime(model, photographs):
    with Detector(model, backend="onnxruntime-gpu") as detector:
        assert_agrees(detector, model, photographs, half=True)
        assert "FP16" in detector.description


@pytest.mark.parametrize("task", ["pose", "seg", "obb"])
def test_keypoints_masks_and_corners(task_model, task):
    network = OnnxCpuNetwork((model := task_model(f"yolo11n-{task}")).onnx)
    expected = Detector(network)(model.frame)
    with Detector(HostBehindDevice(network)) as detector:
        assert_same_objects(detector(model.frame), expected)
    assert len(expected)
