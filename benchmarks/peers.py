"""Opens Foveal and its peers on the best network library that both sides have here.

That is TensorRT in FP16; on a GPU without it, PyTorch in FP16, replayed as a CUDA graph; or on the CPU,
OpenVINO in INT8.
"""

import sys
from importlib.util import find_spec

import torch
from common import DATA, INPUT, WEIGHTS, foveal_int8, ultralytics_export, ultralytics_int8

from foveal import Detector
from foveal.build.installed import installed_module
from foveal.cuda.presence import has_gpu
from foveal.networks.backends import open_network
from foveal_export import export, open_checkpoint
from foveal_export.torch_device import TorchDeviceNetwork

RETINANET = DATA / "models" / "retinanet_r18.pth"
HAS_TENSORRT = has_gpu() and installed_module() == "tensorrt"
USES_TORCH = has_gpu() and not HAS_TENSORRT
DEVICE = "cuda" if has_gpu() else "cpu"


def network(folder, weights=WEIGHTS, **options):
    options = options if "frame" in options else {"size": INPUT} | options
    if USES_TORCH:
        source = open_checkpoint(weights, **options)
        return TorchDeviceNetwork(source.network, source.spec)
    export(weights, folder / "foveal.onnx", **options)
    return open_network(folder / "foveal.onnx", "auto", 0)


def foveal(folder, weights=WEIGHTS, **options):
    return Detector(network(folder, weights, **options))


def foveal_alike(folder, batch):
    return foveal(folder, batch=batch) if has_gpu() else Detector(foveal_int8(folder), backend="openvino")


def ultralytics_alike(folder, batch):
    """A function from a list of frames to results, at Foveal's input size and precision."""
    from ultralytics import YOLO

    size = {"imgsz": INPUT[::-1]}
    precision = {"quantize": 16, "device": 0} if has_gpu() else {}
    options = size | precision | {"rect": False, "verbose": False}
    if USES_TORCH:
        model, options = YOLO(WEIGHTS), options | {"channels_last": True}
        model.predict(torch.zeros(batch, 3, *INPUT[::-1]), **options)
        model.predictor.inference = _as_graph(model.predictor.model, batch)
    elif HAS_TENSORRT:
        model = YOLO(ultralytics_export(folder, "engine", batch=batch, **size, **precision), task="detect")
    else:
        model = YOLO(ultralytics_int8(folder, "openvino", INPUT[::-1]), task="detect")
    return lambda frames: model.predict(frames, **options)


@torch.inference_mode()
def _as_graph(network, batch):
    images = torch.zeros(batch, 3, *INPUT[::-1], dtype=torch.float16, device="cuda")
    images = images.contiguous(memory_format=torch.channels_last)
    graph = torch.cuda.CUDAGraph()
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        network(images)
        with torch.cuda.graph(graph):
            outputs = network(images)

    def replay(given, *_, **__):
        images.copy_(given)
        graph.replay()
        return outputs

    return replay


def at_their_defaults(folder, frame):
    """For each peer: its name, Foveal on the same weights, and a function from a frame to boxes."""
    from ultralytics import YOLO

    ours, yolo = foveal(folder, frame=frame), YOLO(WEIGHTS)
    yield "Ultralytics, yolov8n", ours, lambda pixels: yolo(pixels, verbose=False)[0].boxes.data.cpu()
    if HAS_TENSORRT and find_spec("trtutils"):
        from trtutils import build_engine
        from trtutils.impls.yolo import YOLO8

        build_engine(ultralytics_export(folder, "onnx", nms=True), folder / "trtutils.engine", fp16=True)
        yield "trtutils, yolov8n", ours, YOLO8(folder / "trtutils.engine", conf_thres=0.25).end2end
    if not RETINANET.exists():
        print(f"{RETINANET.name} is not in the data, so torchvision is left out.", file=sys.stderr)
        return
    retinanet = foveal(folder, RETINANET, frame=frame, stock=True)
    yield "torchvision, RetinaNet-18", retinanet, _torchvision_retinanet()


def _torchvision_retinanet():
    from foveal_export.families.retinanet_weights import build_model
    from foveal_export.options import Options

    model = build_model(torch.load(RETINANET), Options()).eval().to(DEVICE)
    model.score_thresh = 0.25

    @torch.inference_mode()
    def detect(pixels):
        image = torch.from_numpy(pixels).to(DEVICE).flip(2).permute(2, 0, 1) / 255
        return {name: values.cpu() for name, values in model([image])[0].items()}

    return detect
