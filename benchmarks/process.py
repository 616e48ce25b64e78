"""Whole processes on the CPU path, beside Ultralytics on ONNX Runtime: start-up, memory and a 1080p video."""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import cv2
from common import DATA, FRAME_SIZES, INPUT, cost_of, foveal_onnx, print_table, scene, ultralytics_export

import foveal

PEER = """
import json, sys
from ultralytics import YOLO
with open(sys.argv[3], "w") as lines:
    model = YOLO(sys.argv[1], task="detect")
    for result in model.predict(sys.argv[2], stream=True, device="cpu", verbose=False):
        print(json.dumps(result.summary()), file=lines)
"""


def compare(ours, theirs, source, rounds):
    commands = (
        [
            sys.executable,
            "-m",
            "foveal",
            "run",
            ours,
            "--backend",
            "cpu",
            "--source",
            source,
            "--json",
            os.devnull,
        ],
        [sys.executable, "-c", PEER, theirs, source, os.devnull],
    )
    runs = [[cost_of(command) for command in commands] for _ in range(rounds)]
    return [[median(run[tool][measure] for run in runs) for tool in (0, 1)] for measure in (0, 1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=900)
    frames = parser.parse_args().frames
    # pip does this for an ordinary install, as it has for the peer.
    compileall.compile_dir(Path(foveal.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        photograph, video = folder / "photograph.jpg", folder / "video.mp4"
        cv2.imwrite(str(photograph), scene("single", FRAME_SIZES["1080p"], 1)[0])
        source = DATA / "video" / "one-by-one-person-detection.mp4"
        encode = ["-vf", "scale=1920:1080", "-frames:v", str(frames), "-preset", "veryfast", "-an"]
        subprocess.run(["ffmpeg", "-v", "error", "-i", source, *encode, video], check=True)
        ours = foveal_onnx(folder)
        start, memory = compare(
            ours, ultralytics_export(folder, "onnx", imgsz=INPUT[::-1]), photograph, rounds=5
        )
        whole, video_memory = compare(ours, ultralytics_export(folder, "onnx"), video, rounds=1)
    figures = {
        "One 1080p photograph, whole process, s": start,
        "Its peak memory, MiB": memory,
        f"{frames} frames of 1080p to JSON lines, each at its defaults, s": whole,
        "Their peak memory, MiB": video_memory,
    }
    rows = [
        (name, f"{mine:.3g}", f"{other:.4g}", f"{mine / other:.2f}")
        for name, (mine, other) in figures.items()
    ]
    print_table(["Measure", "Foveal", "Ultralytics", "Ratio"], rows)


if __name__ == "__main__":
    main()
