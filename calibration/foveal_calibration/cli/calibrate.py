"""`foveal calibrate`."""

import argparse
from dataclasses import fields
from typing import TYPE_CHECKING, get_args

from foveal.cli.options import positive_integer
from foveal_calibration.options import CalibrationOptions, Method

if TYPE_CHECKING:
    from foveal_calibration.record import Calibration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="an FP32 ONNX file from `foveal export`")
    add("--images", required=True, metavar="SOURCE", help="a folder of images, a video or a camera")
    add("-o", "--output", required=True, metavar="FILE", help="the INT8 ONNX file to write")
    add_calibration_options(parser)
    add("--trt-cache", metavar="FILE", help="also write a cache for `trtexec --int8 --calib` on TensorRT 10")


def add_calibration_options(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, CalibrationOptions()
    add(
        "--max-loss",
        type=float,
        metavar="AP",
        help=f"AP points that INT8 may lose; inf judges nothing (default {default.max_loss})",
    )
    add(
        "--min-int8-share",
        type=float,
        metavar="S",
        help=f"fail rather than put less of the work in INT8 (default {default.min_int8_share})",
    )
    add("--method", choices=get_args(Method), help=f"how ranges are chosen (default {default.method})")
    add("--val", metavar="DIR", help="judge on these images (default: a third of --images)")
    add("--labels", metavar="FILE", help="boxes for --val: COCO JSON, data.yaml or a folder of txt or XML")
    add("--max-images", type=positive_integer, metavar="N", help="default: 72 to 300, by the model's size")
    add("--seconds", type=float, metavar="S", help=f"how long to watch a camera (default {default.seconds})")


def calibration_options(arguments: argparse.Namespace) -> CalibrationOptions:
    given = {field.name: getattr(arguments, field.name, None) for field in fields(CalibrationOptions)}
    return CalibrationOptions(**{name: value for name, value in given.items() if value is not None})


def summary(record: "Calibration") -> str:
    floats = [name for layer in record.layers if layer.float_reason == "budget" for name in layer.names]
    lines = [
        f"{record.int8_share:.1%} of convolution multiply-adds are in INT8, "
        f"calibrated on {record.calibration_images} images."
    ]
    if record.judged_by:
        loss = "Measured AP loss" if record.judged_by == "labels" else "Estimated AP loss"
        lines.append(
            f"{loss} {record.loss:.2f} and mean score shift {record.score_shift:+.4f}, "
            f"simulated on {record.judging_images} other images."
        )
    else:
        lines.append("Its accuracy was not judged. Check it with `foveal eval`.")
    if floats:
        lines.append(f"Left in float for the budget: {', '.join(floats)}")
    return "\n".join(lines)


def run(arguments: argparse.Namespace) -> None:
    options = calibration_options(arguments)
    from foveal_calibration.int8.pipeline import calibrate

    print(summary(calibrate(arguments.model, arguments.images, arguments.output, options)))
