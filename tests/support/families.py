"""A small exported model of every family: `FAMILIES[name](folder, shared)` gives the ONNX file's path.

Each gives 50 or more detections on `busy_frame()` at a confidence of `CONFIDENCE`. Only those in
`NEED_SHARED` read `shared`. Further keywords, such as `batch=2`, go to `export`.
"""

from functools import partial

from foveal_export import export
from support.seeding import busy_frame
from support.sources import NEED_SHARED, SOURCES

__all__ = ["CONFIDENCE", "FAMILIES", "NEED_SHARED", "SOURCE_OF", "busy_frame"]

CONFIDENCE = 0.001
SOURCE_OF = {}  # For each exported path, the model it came from.


def _exported(name, folder, shared, **options):
    source = SOURCES[name](folder, shared)
    path = folder / f"{name}.foveal.onnx"
    export(source.path, path, **source.options, **options)
    SOURCE_OF[path] = source
    return path


FAMILIES = {name: partial(_exported, name) for name in SOURCES}
