"""The files that one step leaves for the next, in the run's own cache."""

from pathlib import Path

from foveal.files import cache_folder


def shared_file(name: str) -> Path:
    return cache_folder("doctor") / name


def model_file(precision: str) -> Path:
    return shared_file(f"{precision}.onnx")


def clip_file(codec: str) -> Path:
    return shared_file(f"{codec}.mp4")
