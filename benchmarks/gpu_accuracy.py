"""mAP on the GPU, from the frame to boxes, beside FP32 on the CPU path, on the same labelled images."""

import argparse
import sys
import tempfile
from pathlib import Path

import peers
from common import DATA, WEIGHTS, print_table

from foveal.cuda.presence import has_gpu
from foveal.networks.onnx_runtime import OnnxCpuNetwork
from foveal_calibration import evaluate
from foveal_export import export

MODELS = {
    "yolov8n": (WEIGHTS, {"size": (640, 640)}),
    "retinanet": (peers.RETINANET, {"size": (512, 512), "names": "background,person,car,chair"}),
}


def rows(name, images, folder):
    weights, options = MODELS[name]
    export(weights, folder / "reference.onnx", stock=True, **options)
    networks = [
        OnnxCpuNetwork(folder / "reference.onnx"),
        peers.network(folder, weights, stock=True, **options),
    ]
    for network, result in zip(
        networks, evaluate(networks, images, images.with_suffix(".json")).models, strict=True
    ):
        change = result.accuracy.frequent_ap_change
        lost = f"{-change.value:.2f} ± {change.margin:.2f}" if change else ""
        yield name, network.description, f"{result.accuracy.frequent_ap:.2f}", lost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--split", choices=("val", "train"), default="val")
    arguments = parser.parse_args()
    if not has_gpu():
        sys.exit("This benchmark needs a GPU.")
    with tempfile.TemporaryDirectory() as folder:
        images = DATA / "coco" / arguments.split
        table = (row for name in arguments.models for row in rows(name, images, Path(folder)))
        print_table([f"Model, on {arguments.split}", "Runs on", "mAP", "mAP lost"], table)


if __name__ == "__main__":
    main()
