"""Options that several commands share."""

import argparse
import re
from typing import Any

from foveal.networks.backends import BACKEND_CHOICES, BACKENDS


def size(text: str) -> tuple[int, int]:
    """`WxH`, or one number for a square."""
    match = re.fullmatch(r"\s*([1-9]\d*)(?:\s*[xX\u00d7]\s*([1-9]\d*))?\s*", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 640x384")
    return int(match[1]), int(match[2] or match[1])


def positive_integer(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_backend_options(parser: argparse.ArgumentParser) -> None:
    each = "; ".join(f"{name} is {backend.summary}" for name, backend in BACKENDS.items())
    meaning = f"what runs an ONNX file (default: the fastest installed). {each}"
    parser.add_argument("--backend", choices=BACKEND_CHOICES, help=meaning)
    parser.add_argument("--gpu", type=int, metavar="N", help="which GPU (default 0)")


def add_detector_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--confidence", type=float, metavar="C", help="report scores above this (default 0.25)")
    add("--iou", type=float, metavar="I", help="suppress overlaps above this (default: the model's)")
    add(
        "--multi-label",
        action=argparse.BooleanOptionalAction,
        help="let every class of an anchor compete (default: the model's)",
    )
    add("--agnostic", action="store_true", default=None, help="suppress across classes")
    add("--objectness", type=float, metavar="T", help="first drop anchors by objectness, if the model has it")
    add("--max-detections", type=int, metavar="N", help="most boxes a frame (default: the model's)")
    add_backend_options(parser)


def detector_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `Detector` that were given on the command line."""
    names = ("confidence", "iou", "multi_label", "agnostic", "objectness", "max_detections", "backend", "gpu")
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}
