"""What the camera loop hands to outputs: each frame's result, and the state of the run."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import numpy as np

from foveal.arrays import Array
from foveal.detections import Detections
from foveal.outputs.extras import needs_extra
from foveal.outputs.pace import Pace
from foveal.sources.base import Capture

if TYPE_CHECKING:
    from foveal.outputs.base import Output

SCHEMA = 1

State = Literal["connecting", "running", "reconnecting", "finished", "damaged", "failed"]
Medium = Literal["live", "video", "images"]


@dataclass(eq=False)
class CameraStatus:
    """Kept up to date while the loop runs. `dropped` counts frames that got no result."""

    name: str
    medium: Medium
    state: State = "connecting"
    description: str = ""
    error: str = ""
    length: int | None = None
    results: int = 0
    dropped: int = 0
    reconnects: int = 0
    latency: float = 0.0
    pace: Pace = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.pace = Pace(steady=self.live)

    @property
    def live(self) -> bool:
        return self.medium == "live"

    @property
    def condition(self) -> State | Literal["stalled"]:
        """`state`, but `stalled` for a running camera whose results have stopped coming."""
        return "stalled" if self.state == "running" and self.pace.is_stalled(time.monotonic()) else self.state

    @property
    def fps(self) -> float:
        return 0.0 if self.live and self.state != "running" else self.pace.rate(time.monotonic())

    def count(self, latency: float, now: float) -> None:
        self.results += 1
        self.latency = latency
        self.pace.count(now)


@dataclass(eq=False)
class RunState:
    """`turned` is when the loop last looked for frames. Any thread or signal handler may set `stopping`.

    `crashed` says that an error ended the run, and not its sources or its user.
    """

    cameras: Sequence[CameraStatus] = ()
    outputs: Sequence["Output"] = ()
    stopping: bool = False
    turned: float = field(default_factory=time.monotonic)
    crashed: bool = False
    _wait_began: float | None = field(default=None, repr=False)

    def waited_since_stop(self) -> float:
        """Seconds since an output first asked after the stop. They share it, so their waits do not add up."""
        if not self.stopping:
            return 0.0
        self._wait_began = self._wait_began or time.monotonic()
        return time.monotonic() - self._wait_began


@dataclass(frozen=True, eq=False)
class Result:
    """`latency` is the seconds from the frame's arrival to its detections."""

    camera: CameraStatus
    capture: Capture
    detections: Detections
    latency: float

    def to_json(self) -> bytes:
        capture, found = self.capture, self.detections
        columns = (
            found.boxes.astype(np.float64).round(2).tolist(),
            found.scores.astype(np.float64).round(4).tolist(),
            found.class_ids.tolist(),
            found.labels,
        )
        width, height = capture.size
        line = {
            "schema": SCHEMA,
            "source": printable(capture.source),
            "frame": capture.index,
            "time": round(capture.time, 3),
            "width": width,
            "height": height,
            "detections": [
                {"box": box, "score": score, "class_id": class_id, "label": label}
                for box, score, class_id, label in zip(*columns, strict=True)
            ],
        }
        if found.truncated:
            line["truncated"] = True
        if not self.camera.live:
            line["medium"] = self.camera.medium
        return msgspec.json.encode(line)

    def annotated(self, longest_side: int | None = None) -> Array:
        """The frame as a new BGR picture with its boxes, shrunk to `longest_side` if it is larger.

        Its pixels are square: a frame that is stored squeezed gets its true width.
        """
        import cv2

        from foveal.cpu.preprocess import to_bgr
        from foveal.outputs.drawing import draw_in_place

        frame = self.capture.frame
        if frame.on_device:
            from foveal.gpu.transfer import to_host

            frame = to_host(frame)
        picture, found = to_bgr(frame), self.detections
        stored, true = (frame.width, frame.height), (frame.width * frame.pixel_aspect, frame.height)
        scale = min((longest_side or np.inf) / max(true), 1)
        size = tuple(max(round(side * scale), 1) for side in true)
        if size != stored or self.capture.full_size:
            picture = cv2.resize(picture, size)
            to_picture = np.divide(size, self.capture.size, dtype=np.float32)
            found = replace(found, boxes=found.boxes * np.tile(to_picture, 2))
        elif frame.format == "bgr":
            picture = picture.copy()
        draw_in_place(picture, found)
        return picture

    def to_supervision(self) -> Any:
        return to_supervision(self.detections)


def to_supervision(detections: Detections) -> Any:
    """The same boxes as a `supervision.Detections`, with the labels under `class_name`."""
    with needs_extra("supervision"):
        import supervision

    return supervision.Detections(
        xyxy=detections.boxes.copy(),
        confidence=detections.scores.copy(),
        class_id=detections.class_ids.astype(int),
        data={"class_name": np.array(detections.labels, str)},
    )


def printable(name: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which JSON cannot carry."""
    return name.encode(errors="backslashreplace").decode()
