"""Looking at part of a frame, or at overlapping parts, and merging what they show."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foveal.arrays import Array, Floats
from foveal.camera.camera import Camera
from foveal.cpu.nms import suppress
from foveal.cpu.rotated_nms import suppress_rotated
from foveal.detections import Detections
from foveal.errors import FovealError
from foveal.frames import Frame
from foveal.sources import Capture
from foveal.spec.settings import Settings

_EDGE = 0.01  # A box this near to a tile's inner edge, as a share of the tile, may have been cut by it.
_COVERED = 0.7  # The share of a cut box that a whole one must cover to replace it.
_IOU_WITHOUT_NMS = 0.7  # For models that need no NMS within one picture, but do between tiles.


class Rectangle(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


def views_of(camera: Camera, width: int, height: int) -> list[Rectangle]:
    """Return the camera's region, then its tiles. The region catches objects too large for a tile.

    Left and top edges are even, because two rows and two columns of a YUV frame share their colour.
    """
    left, top, right, bottom = camera.region or (0, 0, 1, 1)
    if max(right, bottom) <= 1:
        left, top, right, bottom = left * width, top * height, right * width, bottom * height
    if left >= width or top >= height:
        raise FovealError(
            f"The region starts at {left:g},{top:g}, outside the {width}x{height} frame. "
            "Give it in this frame's pixels, or in fractions from 0 to 1."
        )
    right, bottom = min(right, width), min(bottom, height)
    columns, rows = camera.grid
    across = _spans(left, right, columns, camera.overlap, width)
    down = _spans(top, bottom, rows, camera.overlap, height)
    tiles = [Rectangle(x0, y0, x1, y1) for y0, y1 in down for x0, x1 in across]
    region = Rectangle(tiles[0].left, tiles[0].top, tiles[-1].right, tiles[-1].bottom)
    return [region, *tiles] if len(tiles) > 1 else [region]


def _spans(start: float, end: float, count: int, overlap: float, limit: int) -> list[tuple[int, int]]:
    length = (end - start) / (count - (count - 1) * overlap)
    starts = (start + index * length * (1 - overlap) for index in range(count))
    spans = ((int(first + 1e-6) // 2 * 2, math.ceil((first + length) / 2 - 1e-6) * 2) for first in starts)
    return [(first, min(max(last, first + 2), limit)) for first, last in spans]


def crop(frame: Frame, view: Rectangle) -> Frame:
    """Return part of a frame, in host or device memory, without copying it."""
    left, top, right, bottom = view
    if view == (0, 0, frame.width, frame.height):
        return frame
    chroma = None
    if frame.format == "nv12":
        plane, pairs = frame.planes[1], (right + 1) // 2
        columns = slice(left // 2, pairs) if plane.shape[2:] == (2,) else slice(left, pairs * 2)
        chroma = plane[top // 2 : (bottom + 1) // 2, columns]
    return frame.with_planes(frame.planes[0][top:bottom, left:right], chroma)


def merge(parts: Sequence[Detections], views: Sequence[Rectangle], settings: Settings) -> Detections:
    """Join the detections of a region and its tiles by one NMS, in the frame's pixels.

    When an object is cut by a tile's edge, the box from the view that sees it whole is kept. NMS alone
    would keep both, because they overlap too little.
    """
    if len(views) == 1 and not (views[0].left or views[0].top):
        return parts[0]
    shifted = [part.transformed(offset=view[:2]) for part, view in zip(parts, views, strict=True)]
    if len(views) == 1:
        return shifted[0]
    found = Detections.concatenate(shifted)
    iou, agnostic = settings.iou, settings.agnostic
    cut = np.concatenate(
        [_is_cut(part.boxes, view, views[0]) for part, view in zip(shifted, views, strict=True)]
    )
    keep = ~cut
    whole = found[keep]
    for index in np.flatnonzero(cut):
        rivals = slice(None) if agnostic else whole.class_ids == found.class_ids[index]
        if found.corners is None or whole.corners is None:
            keep[index] = not _is_covered(found.boxes[index], whole.boxes[rivals])
        else:
            near = _shared_areas(found.boxes[index], whole.boxes[rivals]) > 0
            keep[index] = not _is_covered_rotated(found.corners[index], whole.corners[rivals][near])
    found = found[keep]
    found = found[np.argsort(-found.scores, kind="stable")]
    return after_nms(found, _IOU_WITHOUT_NMS if iou >= 1 else iou, agnostic, settings.max_detections)


def after_nms(found: Detections, iou: float, agnostic: bool, limit: int) -> Detections:
    """Return the first `limit` detections that NMS keeps, of ones that are sorted best first."""
    nms, shapes = (suppress, found.boxes) if found.corners is None else (suppress_rotated, found.corners)
    survivors = nms(shapes, None if agnostic else found.class_ids, iou, limit + 1)
    return replace(found[survivors[:limit]], truncated=len(survivors) > limit or found.truncated)


def in_full_frame(found: Detections, capture: Capture) -> Detections:
    """Return the detections in the pixels that the frame had before its source shrank it."""
    if capture.full_size:
        found = found.transformed(np.divide(capture.full_size, (capture.frame.width, capture.frame.height)))
    # The masks of a region have its size until here.
    return found.clipped(capture.size) if capture.full_size or found.masks is not None else found


def _is_cut(boxes: Floats, tile: Rectangle, region: Rectangle) -> Array:
    margins = np.array([tile.right - tile.left, tile.bottom - tile.top] * 2) * _EDGE
    cut: Array = ((np.abs(boxes - tile) <= margins) & np.not_equal(tile, region)).any(axis=1)
    return cut


def _shared_areas(box: Floats, others: Floats) -> Array:
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    areas: Array = sides.clip(0).prod(axis=1)
    return areas


def _is_covered(box: Floats, others: Floats) -> bool:
    return bool((_shared_areas(box, others) > _COVERED * (box[2:] - box[:2]).prod()).any())


def _is_covered_rotated(corners: Floats, others: Floats) -> bool:
    import cv2

    needed = _COVERED * cv2.contourArea(corners)
    return any(cv2.intersectConvexConvex(corners, other)[0] > needed for other in others)
