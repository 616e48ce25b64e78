"""Finds the detector in whatever was saved around it, and tells its family."""

import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import torch
from torch import nn

from foveal.errors import FovealError
from foveal_export.checkpoint import Checkpoint
from foveal_export.options import Options, log
from foveal_export.torch_files.reading import StandIn, attributes, class_name, read

# Each family's module, by the name of its model's class and by a key that only its state dicts have.
# The first group of a key is whatever was put before the model's own names.
_BY_CLASS = {
    r"ultralytics\.nn\.tasks\.\w+Model": "ultralytics_yolo",
    r"models\.yolo\.\w*Model": "yolov5",
    r"torchvision\.models\.detection\.retinanet\.RetinaNet": "retinanet",
    r"torchvision\.models\.detection\.ssd\.SSD": "ssd",
}
_BY_KEY = {
    r"(.*\.|)\d+\.(?:one2one_)?cv3\.0\.2\.bias": "ultralytics_yolo",
    r"(.*\.|)head\.classification_head\.cls_logits\.weight": "retinanet",
    r"(.*\.|)head\.classification_head\.module_list\.0\.(?:1\.)?weight": "ssd",
}
_REFUSED_BY_KEY = {
    r".*\d+\.anchors": "a classic YOLOv5 state dict, without its layers. Export the .pt from training",
    r".*roi_heads\..*": "a two-stage detector, and Foveal exports one-stage detectors",
    r"(.*\.|)(fc|classifier|linear)\.(\d+\.)?weight": "a classification model, and Foveal exports detectors",
}
_AVERAGED = re.compile(r"(^|[._])ema([._]|$)", re.IGNORECASE)
_DEEPEST = 12


def open_torch_file(path: Path, options: Options) -> Checkpoint:
    return open_object(read(path, options), options, str(path))


def open_object(content: Any, options: Options, name: str) -> Checkpoint:
    """Open a model, a state dict, or anything that holds one. Averaged (EMA) weights win over the others."""
    held = dict(_walk(content, "", set()))
    found: list[tuple[str, str, dict[str, torch.Tensor] | None]]
    found = [(key, family, None) for key, value in held.items() if (family := _family_of(value))]
    weights = {key: value for key, value in held.items() if isinstance(value, torch.Tensor)}
    found += [
        (match[1], family, weights)
        for pattern, family in _BY_KEY.items()
        for key in weights
        if (match := re.fullmatch(pattern, key))
    ]
    if not found:
        raise _unknown(held, name)
    place, family, state = min(found, key=lambda each: not _AVERAGED.search(each[0]))
    if _AVERAGED.search(place):
        log.info("Took the averaged weights, under %r.", place.rstrip("."))
    module = import_module(f"foveal_export.families.{family}")
    if state is None:
        return cast(Checkpoint, module.from_module(held[place], options))
    with torch.random.fork_rng(devices=[]):  # Building a model draws weights, from the caller's seed.
        own = {key.removeprefix(place): value for key, value in state.items() if key.startswith(place)}
        return cast(Checkpoint, module.from_weights(own, options))


def _family_of(value: Any) -> str | None:
    names = [class_name(value), *(f"{base.__module__}.{base.__name__}" for base in type(value).__mro__)]
    return next(
        (family for name in names for key, family in _BY_CLASS.items() if re.fullmatch(key, name)), None
    )


def _walk(value: Any, place: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Everything in nested dicts and wrappers under its dotted name, but for the insides of a known model."""
    yield place, value
    if not isinstance(value, dict | nn.Module | StandIn) or id(value) in seen or place.count(".") > _DEEPEST:
        return
    seen.add(id(value))
    if not _family_of(value):
        for key, inner in attributes(value).items():
            if key != "_modules":
                yield from _walk(inner, f"{place}.{key}" if place else str(key), seen)


def _unknown(held: dict[str, Any], name: str) -> FovealError:
    for pattern, what in _REFUSED_BY_KEY.items():
        if any(re.fullmatch(pattern, key.replace("._parameters", "")) for key in held):
            return FovealError(f"{name} is {what}.")
    models = [class_name(value) for value in held.values() if "_modules" in attributes(value)]
    return FovealError(
        f"{name} holds {f'a {models[0]}, which is ' if models else ''}no detector that Foveal knows. "
        "docs/export.md lists the families, and docs/custom-models.md shows how to export any other."
    )
