"""Calibration from start to finish: turns an FP32 file and some images into an INT8 file."""

import logging
import math
from collections.abc import Mapping, Sequence

import onnx

from foveal.errors import FovealError
from foveal.files import StrPath, write_whole
from foveal.files.cache import cache_scratch
from foveal.spec.onnx_files import spec_of
from foveal_calibration.datasets.image_sets import ImageSet
from foveal_calibration.datasets.images import Images, apart_from
from foveal_calibration.datasets.labels import Labels, images_or_split, read_labels
from foveal_calibration.datasets.names import check_spellings
from foveal_calibration.datasets.samples import collect_samples
from foveal_calibration.evaluation.limits import LEAST_USEFUL_AP, explain_low_ap
from foveal_calibration.int8.budget import choose_units
from foveal_calibration.int8.fitting import fit_parameters
from foveal_calibration.int8.float_models import load_fp32
from foveal_calibration.int8.layers import Layer, find_layers
from foveal_calibration.int8.placement import Unit, find_units
from foveal_calibration.int8.trt_cache import calibration_cache
from foveal_calibration.int8.validators import DriftValidator, LabelValidator, Validator
from foveal_calibration.options import FEWEST_IMAGES, CalibrationOptions
from foveal_calibration.outputs import check_outputs
from foveal_calibration.progress import progress
from foveal_calibration.record import Calibration, LayerRecord, weights_digest
from foveal_export.graph.graph import Graph
from foveal_export.graph.saving import save_model

# Multiply-adds for one pass, and the fewest and most images: a larger model gets fewer, to bound the time.
_ALL_IMAGES = (4.8e12, 72, 300)
_SENSITIVITY_IMAGES = (1e11, 3, 16)

log = logging.getLogger("foveal")


def calibrate(
    model: StrPath, images: Images | None, output: StrPath, options: CalibrationOptions | None = None
) -> Calibration:
    """Quantise the FP32 ONNX file `model` on a folder, a video or a camera, and write it to `output`.

    With a data.yaml as `options.labels`, `images` may be `None`, for its train split.
    Raises `FovealError`, and writes nothing, if the images are unusable or the budget cannot be met.
    """
    options = options or CalibrationOptions()
    chosen, labels = read_inputs(images, options)
    check_outputs(
        [output, options.trt_cache], [model, chosen, options.val, labels.inputs if labels else None]
    )
    quantised, record = quantise_model(load_fp32(model), chosen, options, labels)
    save_model(quantised, output)
    return record


def read_inputs(images: Images | None, options: CalibrationOptions) -> tuple[Images, Labels | None]:
    """Return the images to calibrate on, and any labels of the validation images."""
    chosen = images_or_split(images, options.labels, "train")
    if not options.labels:
        return chosen, None
    return chosen, read_labels(options.labels, images_or_split(options.val, options.labels, "val", "--val"))


def quantise_model(
    source: onnx.ModelProto, images: Images, options: CalibrationOptions, labels: Labels | None = None
) -> tuple[onnx.ModelProto, Calibration]:
    """Return the INT8 model, and the record of its calibration, which the model holds too."""
    if val := list(labels.images) if labels else options.val:
        images = apart_from(val, images)
    spec = spec_of(source)
    if labels and spec.extras:
        # The labels' boxes would pass a model whose keypoints, masks or angles are lost.
        log.info(
            "The labels are not used: the loss of a model with %s is estimated on their images. "
            "Measure it with `foveal eval`.",
            spec.extras.meaning,
        )
        labels = None
    graph = Graph.from_model(source)
    layers = find_layers(graph)
    units = find_units(graph, layers)
    work = sum(layer.multiply_adds for layer in layers)
    shares = {unit: unit.multiply_adds / work for unit in units}
    _check_share(sum(shares.values()), options.min_int8_share)
    with cache_scratch() as scratch:
        count = options.max_images or _image_count(work, *_ALL_IMAGES)
        samples = collect_samples(images, spec.input, scratch / "images", count, options.seconds)
        validator: Validator | None
        if math.isinf(options.max_loss):
            validator = None
        elif labels:
            validator = _label_validator(source, labels)
        elif val:
            others = collect_samples(val, spec.input, scratch / "val", count, options.seconds)
            validator = DriftValidator(source, others, hold_back=True)
        else:
            samples, others = samples.split()
            validator = DriftValidator(source, others)
        fitted = fit_parameters(
            graph, spec, units, samples, options, _image_count(work, *_SENSITIVITY_IMAGES)
        )

        def quantise(chosen: Sequence[Unit]) -> onnx.ModelProto:
            model = fitted.quantised(chosen).to_model(any_batch=spec.input.max_batch > 1)
            model.metadata_props.extend(source.metadata_props)
            return model

        chosen, loss, score_shift = units, None, None
        if validator:
            chosen, loss, score_shift = choose_units(
                fitted.sensitivities,
                shares,
                quantise,
                validator,
                max_loss=options.max_loss,
                min_share=options.min_int8_share,
            )
        record = Calibration(
            options.method,
            calibration_images=len(samples),
            judging_images=validator.image_count if validator else 0,
            judged_by=validator.kind if validator else None,
            loss=loss,
            score_shift=score_shift,
            layers=_layer_records(layers, units, chosen, fitted.sensitivities),
            source=weights_digest(source),
        )
        quantised = quantise(chosen)
        if validator:
            record = validator.measured(record, quantised, options.max_loss)
        if options.trt_cache:
            shown = progress(samples, "Writing the cache", len(samples))
            cache = calibration_cache(graph, chosen, fitted.ranges.scales, shown, len(samples))
            write_whole(options.trt_cache, cache)
    record.attach_to(quantised)
    return quantised, record


def _image_count(work: int, allowance: float, fewest: int, most: int) -> int:
    return max(fewest, min(most, int(allowance / work)))


def _check_share(share: float, least: float) -> None:
    if share < least or not share:
        raise FovealError(
            f"Only {share:.1%} of this model's multiply-adds can run in INT8; the rest are in its last "
            f"layers, in attention or in layers too narrow to gain. Build it in FP16"
            + (", or lower --min-int8-share." if share else ".")
        )


def _label_validator(model: onnx.ModelProto, labels: Labels) -> LabelValidator:
    """Return a validator, or refuse labels on which a small loss of mAP would prove nothing."""
    if len(labels.images) < FEWEST_IMAGES:
        raise FovealError(
            f"There are too few labelled images: {len(labels.images)}. Validation needs at least "
            f"{FEWEST_IMAGES}, and mAP is noisy on fewer than 500. Give more, or leave out --labels."
        )
    validator = LabelValidator(model, ImageSet.read(labels), hold_back=True)
    check_spellings(labels.names_with_boxes(), validator.classes)
    validator.require_objects()
    if validator.fp32.frequent_ap < LEAST_USEFUL_AP:
        raise FovealError(explain_low_ap("The FP32 model", validator.fp32.frequent_ap))
    return validator


def _layer_records(
    layers: Sequence[Layer],
    units: Sequence[Unit],
    chosen: Sequence[Unit],
    sensitivities: Mapping[Unit, float],
) -> list[LayerRecord]:
    work = sum(layer.multiply_adds for layer in layers)
    unit_of_first = {unit.layers[0]: unit for unit in units}
    records = []
    for layer in layers:
        if layer.float_reason:
            records.append(LayerRecord([layer.name], layer.multiply_adds / work, None, layer.float_reason))
        elif unit := unit_of_first.get(layer):
            names = [member.name for member in unit.layers]
            reason = None if unit in chosen else "budget"
            records.append(LayerRecord(names, unit.multiply_adds / work, sensitivities.get(unit), reason))
    return records
