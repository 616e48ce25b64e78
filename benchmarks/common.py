"""What the benchmarks share: their data, the two exports, and tables."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np

DATA = Path(os.environ.get("FOVEAL_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
WEIGHTS = DATA / "models" / "yolov8n.pt"
INPUT = (640, 384)
FRAME_SIZES = {"720p": (1280, 720), "1080p": (1920, 1080), "4K": (3840, 2160)}

os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}


def scene(kind, size, count=8):
    """Real frames: an empty car park, single photographs, or six photographs side by side."""
    if kind == "empty":
        video = cv2.VideoCapture(str(DATA / "video" / "car-detection.mp4"))
        return [cv2.resize(video.read()[1], size) for _ in range(count)]
    columns, rows = (3, 2) if kind == "crowded" else (1, 1)
    photographs = (
        cv2.resize(cv2.imread(str(path)), size) for path in sorted((DATA / "coco" / "val").iterdir())
    )
    return [
        cv2.resize(
            np.vstack([np.hstack([next(photographs) for _ in range(columns)]) for _ in range(rows)]), size
        )
        for _ in range(count)
    ]


def foveal_onnx(folder, **options):
    from foveal_export import export

    export(WEIGHTS, folder / "foveal.onnx", size=INPUT, **options)
    return folder / "foveal.onnx"


def ultralytics_onnx(folder, **options):
    from ultralytics import YOLO

    with contextlib.redirect_stdout(sys.stderr):
        return YOLO(shutil.copyfile(WEIGHTS, folder / "peer.pt")).export(
            format="onnx", simplify=False, **options
        )


def print_table(header, rows):
    for cells in (header, ["---"] * len(header)):
        print("| " + " | ".join(cells) + " |")
    for cells in rows:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    print()
