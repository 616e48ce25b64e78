"""What training through INT8 wins back, for yolov8n with every convolution but the head's last in INT8.

People only and a small input keep a run to about ten CPU minutes, and the intervals narrow. The float run is
the control: it shows what the labels give without INT8.
"""

import argparse
import math
from pathlib import Path

from common import DATA, WEIGHTS

from foveal.cli import main as foveal
from foveal_calibration import CalibrationOptions, calibrate
from foveal_calibration.training.finetuning import finetune
from foveal_calibration.training.options import INT8_RATE, FinetuneOptions
from foveal_export import export

COCO = DATA / "coco"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--folder", type=Path, required=True, help="keeps the models; finished ones are reused"
    )
    parser.add_argument("--epochs", type=int, default=4)
    given = parser.parse_args()
    given.folder.mkdir(exist_ok=True)
    fp32, int8 = given.folder / "fp32.onnx", given.folder / "calibrated.onnx"
    if not int8.exists():
        export(WEIGHTS, fp32, size=256, classes="person")
        calibrate(fp32, COCO / "calibration", int8, CalibrationOptions(max_loss=math.inf))
    labels = COCO / "train.json"
    runs = {
        "labels-seed-0": {"int8": int8, "labels": labels},
        "labels-seed-1": {"int8": int8, "labels": labels, "seed": 1},
        "no-labels": {"int8": int8},
        "float-with-labels": {"labels": labels, "classes": "person", "rate": INT8_RATE},
    }
    trained = [given.folder / f"{name}.onnx" for name in runs]
    for path, options in zip(trained, runs.values(), strict=True):
        if not path.exists():
            print(
                path.name,
                finetune(fp32, COCO / "train", path, FinetuneOptions(epochs=given.epochs, **options)),
            )
    data = ["--images", COCO / "val", "--labels", COCO / "val.json", "--no-limits", "--backend", "cpu"]
    foveal(list(map(str, ["eval", int8, fp32, *trained, *data])))


if __name__ == "__main__":
    main()
