"""The time of each stage beside Ultralytics: the same weights, input size, precision and network library.

With no GPU both run ONNX Runtime in FP32. With one, both run PyTorch in FP16, which Foveal replays as a
CUDA graph, so compare overheads there: end to end less the network.
"""

import argparse
import tempfile
from collections import defaultdict
from itertools import cycle, islice, product
from pathlib import Path
from statistics import median
from time import perf_counter, sleep

from common import FRAME_SIZES, INPUT, WEIGHTS, foveal_onnx, print_table, scene, ultralytics_onnx

from foveal import Detector
from foveal.gpu.presence import has_gpu
from foveal.timing import timed


def open_both(folder, batch):
    from ultralytics import YOLO

    options = {"imgsz": INPUT[::-1], "rect": False, "verbose": False}
    if has_gpu():
        from foveal_export import open_checkpoint
        from foveal_export.torch_device import TorchDeviceNetwork

        source = open_checkpoint(WEIGHTS, size=INPUT, batch=batch)
        detector, peer = Detector(TorchDeviceNetwork(source.network, source.spec)), YOLO(WEIGHTS)
        options |= {"half": True, "device": 0}
    else:
        detector = Detector(foveal_onnx(folder, batch=batch))
        peer = YOLO(ultralytics_onnx(folder, imgsz=INPUT[::-1], batch=batch), task="detect")
    return detector, lambda frames: peer.predict(frames, **options)


def time_foveal(detector, frames):
    start = perf_counter()
    stages = detector.profile(frames)
    # On the CPU a profile is an ordinary call, so this overhead is free of the network's noise.
    total = timed(detector.batch, frames) if detector.on_gpu else perf_counter() - start
    network = stages.pop("network")
    after = sum(cost for stage, cost in stages.items() if "decode" in stage or "NMS" in stage)
    return sum(stages.values()) - after, network, after, total


def time_ultralytics(predict, frames):
    start = perf_counter()
    results = predict(frames)
    for result in results:
        result.boxes.data.cpu().numpy()
    total = perf_counter() - start
    return (
        *(
            results[0].speed[stage] * len(frames) / 1000
            for stage in ("preprocess", "inference", "postprocess")
        ),
        total,
    )


def rows(detector, predict, batch, rounds):
    for (name, size), kind in product(FRAME_SIZES.items(), ("empty", "crowded")):
        frames, samples = scene(kind, size), defaultdict(list)
        supply = cycle(frames)
        for _ in range(rounds + 2):
            chosen = list(islice(supply, batch))
            for tool, measure in ((detector, time_foveal), (predict, time_ultralytics)):
                if not detector.on_gpu:
                    sleep(0.1)  # Ultralytics' threads spin on after its call, and would take a core.
                before, network, after, total = measure(tool, chosen)
                samples[tool].append((before, network, after, total - network, total))
        ours, theirs = (
            [1000 * median(column) / batch for column in zip(*runs[2:], strict=True)]
            for runs in samples.values()
        )
        boxes = median(map(len, detector.batch(frames)))
        pairs = [f"{mine:.2f} / {other:.2f}" for mine, other in zip(ours, theirs, strict=True)]
        yield f"{name}, {boxes:.0f} boxes", *pairs, f"{ours[3] / theirs[3]:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200 if has_gpu() else 30)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8] if has_gpu() else [1])
    arguments = parser.parse_args()
    for batch in arguments.batches:
        with tempfile.TemporaryDirectory() as folder:
            detector, predict = open_both(Path(folder), batch)
            print(f"{detector.description}, batch {batch}. Median ms a frame, Foveal / Ultralytics.\n")
            header = ["Frame", "Before", "Network", "After", "Overhead", "End to end", "Overhead ratio"]
            print_table(header, rows(detector, predict, batch, arguments.rounds))


if __name__ == "__main__":
    main()
