"""`foveal run` with its defaults, where the decoder, the detector and the encoder first meet."""

import json
import logging
from collections.abc import Iterator
from logging.handlers import BufferingHandler

import numpy as np

from foveal.cli import dispatch
from foveal.doctor.findings import REPORT_IT, Finding
from foveal.doctor.full import scene
from foveal.doctor.full.boxes import figures_found
from foveal.doctor.full.folder import clip_file, model_file, shared_file
from foveal.doctor.full.video import FRAMES
from foveal.sources import open_source

_LEAST_FOUND = 0.9
_MOST_MESSAGES = 1000


def run() -> Iterator[Finding]:
    lines, video = shared_file("run.jsonl"), shared_file("run.mp4")
    words = ["run", model_file("float"), "--source", clip_file("H.264"), "--json", lines, "--save", video]
    log, said = logging.getLogger("foveal"), BufferingHandler(_MOST_MESSAGES)
    log.setLevel(logging.INFO)
    log.addHandler(said)
    log.addHandler(logging.StreamHandler())  # For the report, should it crash.
    status = dispatch(list(map(str, words)))
    # These name the back end and the decoder that it chose, and any that it had to do without.
    yield from (Finding(record.getMessage()) for record in said.buffer)
    if status:
        yield Finding(f"it ended with status {status}", REPORT_IT)
        return
    found = 0
    for result in map(json.loads, lines.read_text().splitlines()):
        boxes = np.array([each["box"] for each in result["detections"]], np.float32).reshape(-1, 4)
        found += figures_found(boxes, result["frame"])
    with open_source(video) as source:
        saved = sum(1 for _ in source)
    drawn = FRAMES * len(scene.figure_boxes(0))
    yield Finding(
        f"found {found} of {drawn} drawn figures, and saved {saved} of {FRAMES} frames",
        None if found >= _LEAST_FOUND * drawn and saved == FRAMES else REPORT_IT,
    )
