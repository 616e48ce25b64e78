"""Boxes and labels on a picture."""

import colorsys
from functools import lru_cache

import cv2

from foveal.arrays import Array
from foveal.detections import Detections

Colour = tuple[int, ...]

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_GOLDEN_TURN = 0.618034  # Keeps the hues of neighbouring classes far apart.


def draw(bgr: Array, detections: Detections) -> Array:
    """A copy of an H x W x 3 BGR picture with each box, label and score on it."""
    picture = bgr.copy()
    draw_in_place(picture, detections)
    return picture


def draw_in_place(picture: Array, detections: Detections) -> None:
    thickness = 1 + round(max(picture.shape[:2]) / 800)
    corners = detections.boxes.round().astype(int).tolist()
    rows = zip(corners, detections.scores.tolist(), detections.class_ids.tolist(), strict=True)
    for (left, top, right, bottom), score, class_id in reversed(list(rows)):  # The best ends on top.
        colour = _class_colour(class_id)
        cv2.rectangle(picture, (left, top), (right - 1, bottom - 1), colour, thickness)
        draw_tag(picture, f"{detections.names[class_id]} {score:.2f}", left, top, colour)


def draw_tag(picture: Array, text: str, left: int, bottom: int, colour: Colour = (255, 255, 255)) -> None:
    """Dark text on a patch of colour, moved if need be to lie inside the picture."""
    size = max(0.4, max(picture.shape[:2]) / 2200)
    weight = max(1, round(size * 1.5))
    (width, height), descent = cv2.getTextSize(text, _FONT, size, weight)
    width, height = width + 4, height + descent + 2
    left, bottom = max(0, min(left, picture.shape[1] - width)), max(bottom, height)
    cv2.rectangle(picture, (left, bottom - height), (left + width, bottom), colour, cv2.FILLED)
    cv2.putText(picture, text, (left + 2, bottom - descent), _FONT, size, (0, 0, 0), weight, cv2.LINE_AA)


@lru_cache(maxsize=1024)
def _class_colour(class_id: int) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb((0.14 + class_id * _GOLDEN_TURN) % 1, 0.6, 255)
    return round(blue), round(green), round(red)
