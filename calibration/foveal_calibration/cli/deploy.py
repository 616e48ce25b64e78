"""`foveal deploy`."""

import argparse
import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

import foveal_calibration
from foveal.build.engines import build_engine
from foveal.build.installed import installed_module
from foveal.cli.options import positive_integer
from foveal.cuda.presence import has_gpu
from foveal.detector import Detector
from foveal.doctor.timing import throughput
from foveal.errors import FovealError
from foveal.files import SPEC_SUFFIX
from foveal.frames import Frame
from foveal.networks.backends import BACKENDS
from foveal_calibration.cli import calibrate, evaluate
from foveal_calibration.datasets.images import Images, apart_from, open_images, open_recorded
from foveal_calibration.evaluation.table import as_text
from foveal_calibration.int8.pipeline import read_inputs
from foveal_calibration.options import CalibrationOptions, given_options
from foveal_calibration.outputs import check_outputs
from foveal_export import export
from foveal_export.cli.export import add_source_options, source_options
from foveal_export.opening import source_files

_WORTHWHILE_SPEED_UP = 1.05
_TIMING_SECONDS, _TIMED_FRAMES = 3, 16
_FLOAT_MODEL = "model.onnx"
_DERIVED_MODELS = ("model.int8.onnx", "model.engine", "model.int8.engine")
_JSON_REPORT, _HTML_REPORT = "report.json", "report.html"

log = logging.getLogger("foveal")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", help="anything that `foveal export` takes")
    add("--images", metavar="SOURCE", help="a folder or a video (default: a data.yaml's train split)")
    add("-o", "--output", type=Path, default=Path("deployed"), metavar="DIR", help="default: deployed")
    add("--batch", type=positive_integer, default=1, metavar="N", help="allow batches of 1 to N (default 1)")
    add("--gpu", type=int, default=0, metavar="N", help="which GPU (default 0)")
    calibrate.add_calibration_options(parser)
    evaluate.add_limit_options(parser, max_loss=False)
    add_source_options(parser)


def run(arguments: argparse.Namespace) -> None:
    options = CalibrationOptions(**given_options(CalibrationOptions, arguments))
    limits = evaluate.limit_options(arguments)
    source, folder, gpu = source_options(arguments), arguments.output, arguments.gpu
    images, labels = read_inputs(arguments.images, options)
    with open_images(images) as captures:
        frames = [capture.frame for capture in islice(captures, _TIMED_FRAMES)]
    val = list(labels.images) if labels else options.val
    for_calibration = apart_from(val, images) if val else images
    open_recorded(val or images).close()  # What the report will read.
    folder.mkdir(parents=True, exist_ok=True)
    models = {"float": folder / _FLOAT_MODEL}
    # The later steps would refuse these only after an earlier deployment has been replaced.
    outputs = [folder / name for name in (*_DERIVED_MODELS, _JSON_REPORT, _HTML_REPORT)]
    check_outputs(
        [*outputs, *models.values()],
        [
            list(source_files(arguments.checkpoint, source)),
            images,
            options.val,
            labels.inputs if labels else None,
        ],
    )
    outdated = _earlier_results(folder)
    export(arguments.checkpoint, models["float"], batch=arguments.batch, **source)
    for path in outdated:  # A step that fails or is skipped must not leave another model's file in its place.
        path.unlink(missing_ok=True)
    if quantised := _calibrated(models["float"], for_calibration, options):
        models["int8"] = quantised
    has_engines = has_gpu() and installed_module() is not None
    if has_engines:
        for kind, model in models.items():
            models[kind] = model.with_suffix(".engine")
            build_engine(model, models[kind], gpu=gpu)

    if not val:
        log.warning("Evaluating on the calibration images, which flatters INT8. --val gives it others.")
    evaluation = foveal_calibration.evaluate(
        [arguments.checkpoint, *models.values()],
        options.val if labels else options.val or arguments.images,
        options.labels,
        limits=limits,
        json=folder / _JSON_REPORT,
        html=folder / _HTML_REPORT,
        gpu=gpu,
        source=source,
        calibrated_on=[models["int8"]] if quantised and not val else [],
    )
    print(as_text(evaluation), end="\n\n")
    results = dict(zip(models, evaluation.models[1:], strict=True))
    unproven = [kind for kind, result in results.items() if result.verdict == "not proven"]
    accurate = [
        kind
        for kind, result in results.items()
        if not result.failures and not (arguments.require_proof and kind in unproven)
    ]
    # The speed of simulated INT8 means nothing.
    runs_int8 = has_engines or not BACKENDS["openvino"].obstacle()
    timed = models if runs_int8 else {"float": models["float"]}
    rates = {kind: _frames_per_second(model, frames, gpu) for kind, model in timed.items()}
    if not accurate:
        close = "proven to be close" if arguments.require_proof else "close"
        raise FovealError(
            f"No model's results are {close} enough to the checkpoint's. See {folder / _HTML_REPORT}."
        )
    if runs_int8:
        kind, reason = recommend(rates, accurate, unproven, on_gpu=has_engines)
        caution = " Its accuracy is not proven: see the verdict above." if kind in unproven else ""
        print(f"Use {models[kind]}: {reason}.{caution}")
    else:
        print("INT8 was not timed: on a CPU that needs the openvino extra.")
    if not has_engines:
        print("No engine was built: that needs a GPU and TensorRT. On such a device, compare the ONNX files'")
        print("engines with `foveal build` and `foveal bench`.")
    if evaluation.damage:
        raise FovealError(f"{evaluation.damage} The figures cover the rest.")


def _earlier_results(folder: Path) -> list[Path]:
    """Return an earlier deployment's files. A model with no spec beside it is the user's, and stays."""
    files = []
    for name in _DERIVED_MODELS:
        if (spec := folder / f"{name}{SPEC_SUFFIX}").is_file():
            files += [folder / name, spec]
    if (folder / f"{_FLOAT_MODEL}{SPEC_SUFFIX}").is_file():
        files += [folder / _JSON_REPORT, folder / _HTML_REPORT]
    return [path.resolve() for path in files if path.is_file()]  # Outputs are written through links too.


def recommend(
    rates: Mapping[str, float], accurate: Collection[str], unproven: Collection[str], *, on_gpu: bool
) -> tuple[str, str]:
    """Return `float` or `int8`, and the reason. `accurate` has at least one: those within the limits."""
    floats, machine = ("FP16", "GPU") if on_gpu else ("FP32", "CPU")
    keeps = {
        kind: "is not proven to keep" if kind in unproven else "does not keep" for kind in ("int8", "float")
    }
    if "int8" not in rates:
        return "float", "no INT8 model was made, for the reason given above"
    if "int8" not in accurate:
        return "float", f"INT8 {keeps['int8']} this model's accuracy"
    if "float" not in accurate:
        return "int8", f"{floats} {keeps['float']} this model's accuracy"
    speed_up = rates["int8"] / rates["float"]
    if speed_up < _WORTHWHILE_SPEED_UP:
        return "float", f"INT8 is only {speed_up:.2f} times as fast as {floats} on this {machine}"
    return "int8", f"INT8 is {speed_up:.2f} times as fast as {floats} on this {machine}"


def _calibrated(model: Path, images: Images, options: CalibrationOptions) -> Path | None:
    """Calibrate without `val`, which is kept for the report: no choice may have seen those images."""
    output = model.with_suffix(".int8.onnx")
    try:
        record = foveal_calibration.calibrate(model, images, output, replace(options, val=None, labels=None))
        print(record.summary(), end="\n\n")
    except FovealError as error:
        print(f"No INT8 model was made. {error}", end="\n\n")
        return None
    return output


def _frames_per_second(model: Path, frames: list[Frame], gpu: int) -> float:
    with Detector(model, gpu=gpu) as detector:
        rate = throughput(detector, frames, detector.max_batch, _TIMING_SECONDS)
        print(f"{model}: {rate:.1f} frames a second at batch {detector.max_batch}, {detector.description}")
    return rate
