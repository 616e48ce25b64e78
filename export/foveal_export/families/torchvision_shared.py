"""What torchvision's detectors share."""

from typing import Any, Literal

import torch

from foveal.arrays import Array
from foveal.errors import FovealError
from foveal.spec import Deltas, Input, Level, Selection, View
from foveal_export.checkpoint import MISFIT_ERRORS, Decoded, Reference, unit_rgb
from foveal_export.options import Options, Size


def set_normalisation(model: Any, options: Options) -> None:
    """For a model that was built for a state dict."""
    for name in ("mean", "std"):
        default = getattr(model.transform, f"image_{name}")
        shown = ",".join(f"{value:.5g}" for value in default)
        values = options.given_or(name, default, f"torchvision's image {name}, {shown}")
        if len(values) != 3 or (name == "std" and min(values) <= 0):
            raise FovealError(f"--{name} needs three numbers, for red, green and blue, such as {shown}.")
        setattr(model.transform, f"image_{name}", list(values))


def input_of(
    model: Any, size: Size, fit: Literal["top_left", "stretch"], side_limits: Size | None = None
) -> Input:
    """torchvision pads after normalising, which is to pad with the mean colour."""
    mean: Any = tuple(255 * float(value) for value in model.transform.image_mean)
    scale: Any = tuple(1 / (255 * float(value)) for value in model.transform.image_std)
    if len(mean) != 3:
        raise FovealError(f"The model takes {len(mean)} channels, and Foveal feeds it three.")
    return Input(*size, fit, "float", "rgb", mean, mean, scale, side_limits)


def level_of(
    model: Any, index: int, grid: Size, stride: tuple[float, float], origin: float, anchors: Any, classes: int
) -> Level:
    """`anchors` is A x 2 widths and heights. The outputs are `boxes0`, `scores0`, `boxes1` and so on."""
    cells = grid[0] * grid[1]
    return Level(
        *grid,
        stride,
        Deltas(origin, tuple(model.box_coder.weights), model.box_coder.bbox_xform_clip),
        View.of_channels(f"boxes{index}", cells=cells, per_anchor=4),
        View.of_channels(f"scores{index}", cells=cells, per_anchor=classes),
        anchors=tuple(map(tuple, anchors.tolist())),
    )


def selection_of(model: Any, top_k_of: Literal["level", "class"]) -> Selection:
    top_k = (top_k_of, model.topk_candidates)
    return Selection(model.nms_thresh, True, model.detections_per_img, top_k, clip_before_nms=True)


def features_of(model: Any, images: torch.Tensor) -> list[torch.Tensor]:
    features = model.backbone(images)
    return [features] if isinstance(features, torch.Tensor) else list(features.values())


def grids_of(model: Any, size: Size) -> list[Size]:
    try:
        features = features_of(model, torch.zeros(1, 3, size[1], size[0]))
    except MISFIT_ERRORS as error:
        raise FovealError(f"The model does not run at {size[0]}x{size[1]}: {error}") from error
    return [(feature.shape[3], feature.shape[2]) for feature in features]


def reference_of(model: Any, scoring: Literal["sigmoid", "softmax"]) -> Reference:
    from torchvision.models.detection.image_list import ImageList

    @torch.no_grad()
    def reference(picture: Array) -> Decoded:
        images = model.transform.normalize(torch.from_numpy(unit_rgb(picture))[0])[None]
        features = features_of(model, images)
        raw = model.head(features)
        (anchors,) = model.anchor_generator(ImageList(images, [picture.shape[:2]]), features)
        logits = raw["cls_logits"][0]
        scores = logits.sigmoid() if scoring == "sigmoid" else logits.softmax(-1)
        return Decoded(
            model.box_coder.decode_single(raw["bbox_regression"][0], anchors).numpy(), scores.numpy()
        )

    return reference
