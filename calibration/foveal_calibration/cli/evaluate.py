"""`foveal eval`."""

import argparse
import logging
import sys

from foveal.cli.options import add_backend_options, detector_options
from foveal.errors import FovealError
from foveal_calibration.options import Limits, given_options
from foveal_export.cli.export import add_source_options, source_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models",
        nargs="+",
        metavar="MODEL",
        help="checkpoints, ONNX files or engines; the first is the reference",
    )
    add(
        "--images",
        metavar="DIR",
        help="a folder, or with no labels a video (default: a data.yaml's val split)",
    )
    add("--labels", metavar="FILE", help="COCO JSON, a YOLO data.yaml, or a folder of YOLO txt or VOC XML")
    add("--confidence", type=float, metavar="C", help="the confidence threshold (default 0.25)")
    add("--per-class", action="store_true", help="also print each class's AP")
    add("--json", metavar="FILE", help="write the results as JSON; - prints them in place of the table")
    add("--html", metavar="FILE", help="write a report with the verdict, lost objects and curves")
    add_backend_options(parser)
    add_limit_options(parser)
    add_source_options(parser)


def add_limit_options(parser: argparse.ArgumentParser, *, max_loss: bool = True) -> None:
    """Add the options of `Limits`. A command that calibrates has its own `--max-loss`."""
    add, default = parser.add_argument_group("limits past which the command fails").add_argument, Limits()
    if max_loss:
        add(
            "--max-loss",
            type=float,
            metavar="POINTS",
            help=f"mAP lost, with labels (default {default.max_loss})",
        )
    for option, meaning, value in (
        ("--min-agreement", "share of boxes that both models find", default.min_agreement),
        ("--max-score-shift", "mean change of a box's score", default.max_score_shift),
        ("--max-box-shift", "median move of an edge, as a share of the box", default.max_box_shift),
        ("--min-mask-iou", "mean IoU of the two models' masks", default.min_mask_iou),
        ("--min-oks", "mean similarity of the two models' keypoints", default.min_oks),
        ("--min-rotated-iou", "mean IoU of the two models' oriented boxes", default.min_rotated_iou),
    ):
        add(option, type=float, metavar="S", help=f"{meaning} (default {value})")
    add("--require-proof", action="store_true", help="also fail if the images are too few to prove a limit")
    add("--no-limits", action="store_true", help="only compare, as for models that are meant to differ")


def limit_options(arguments: argparse.Namespace) -> Limits | None:
    if arguments.no_limits and arguments.require_proof:
        raise FovealError("--require-proof needs limits to prove. Leave out --no-limits.")
    return None if arguments.no_limits else Limits(**given_options(Limits, arguments))


def run(arguments: argparse.Namespace) -> None:
    from foveal_calibration.evaluation.comparison import evaluate
    from foveal_calibration.evaluation.table import as_text

    if arguments.require_proof and len(arguments.models) < 2:
        raise FovealError("--require-proof needs a second model: the limits are on changes from the first.")
    prints_json = arguments.json == "-"
    evaluation = evaluate(
        arguments.models,
        arguments.images,
        arguments.labels,
        limits=limit_options(arguments),
        json=None if prints_json else arguments.json,
        html=arguments.html,
        source=source_options(arguments),
        **detector_options(arguments),
    )
    if prints_json:
        sys.stdout.buffer.write(evaluation.to_json())
    else:
        print(as_text(evaluation, per_class=arguments.per_class))
    faults = [f"{evaluation.damage} The figures cover the rest."] if evaluation.damage else []
    if evaluation.failures:
        title = f"Past a limit, against {evaluation.models[0].name}:"
        faults.append("\n  ".join([title, *evaluation.failures]))
    if evaluation.doubts:
        doubts = "\n  ".join(["Not proven:", *evaluation.doubts])
        if faults or arguments.require_proof:
            faults.append(doubts)
        else:
            logging.getLogger("foveal").warning("%s\nWith --require-proof, this fails the command.", doubts)
    if faults:
        raise FovealError("\n".join(faults))
