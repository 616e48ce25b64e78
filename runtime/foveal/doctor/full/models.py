"""The built-in model, exported and calibrated by the commands that users run, and the CPU path's answers."""

from collections.abc import Iterator

import cv2

from foveal.cli import dispatch
from foveal.doctor.findings import Finding
from foveal.doctor.full import scene
from foveal.doctor.full.boxes import BATCH, record_reference
from foveal.doctor.full.folder import model_file, shared_file

_INPUT = "320x192"  # Small, so that a CPU is soon done.
_CALIBRATION_PICTURES = 32


def export() -> Iterator[Finding]:
    model = str(model_file("float"))
    dispatch(["export", "built-in", "--size", _INPUT, "--batch", str(BATCH), "-o", model])
    yield record_reference("float")


def calibrate() -> Iterator[Finding]:
    (pictures := shared_file("pictures")).mkdir()
    for index in range(_CALIBRATION_PICTURES):
        cv2.imwrite(str(pictures / f"{index}.bmp"), scene.picture(index)[::4, ::4])
    source, output = str(model_file("float")), str(model_file("INT8"))
    dispatch(["calibrate", source, "--images", str(pictures), "--max-loss", "inf", "-o", output])
    yield record_reference("INT8")
