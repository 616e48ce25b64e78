"""FFmpeg's frames as Foveal's."""

import threading
from typing import Any

import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange, VideoReformatter

from foveal.arrays import Array
from foveal.frames import Frame, Matrix

# By FFmpeg's AVColorSpace. An untagged stream is BT.601, as it is to FFmpeg and OpenCV.
_MATRICES: dict[int, Matrix] = {1: "bt709", 7: "bt709", 9: "bt2020", 10: "bt2020"}


def colour_of(tagged: Any) -> dict[str, Any]:
    """`Frame`'s colour keywords for an FFmpeg frame or codec context."""
    return {
        "matrix": _MATRICES.get(tagged.colorspace, "bt601"),
        "full_range": tagged.color_range == ColorRange.JPEG,
    }


class Converter:
    """Gives NV12 for the GPU, whose kernel converts only the pixels that it samples, and else BGR."""

    def __init__(self, for_gpu: bool) -> None:
        self._for_gpu = for_gpu
        self._reformatter = VideoReformatter()
        self._lock = threading.Lock()

    def __call__(self, decoded: VideoFrame, quarter_turns: int = 0) -> Frame:
        """`quarter_turns` is counter-clockwise."""
        layout, colour = decoded.format.name, colour_of(decoded)
        if layout == "cuda" and not quarter_turns and _is_even_nv12(decoded):
            luma, chroma = map(_DefaultStreamPlane, decoded.planes)
            return Frame(luma, "nv12", chroma=chroma, **colour)
        if not self._for_gpu or decoded.format.is_rgb or decoded.format.has_palette or "gray" in layout:
            return Frame(_turned(_plane(self._reformat(decoded, "bgr24"), 0, 3), quarter_turns))
        if layout == "yuyv422" and not quarter_turns and decoded.width % 2 == 0:
            return Frame(_plane(decoded, 0, 2), "yuyv", **colour)
        if layout in ("yuv420p", "yuvj420p"):
            import cv2

            planes = _plane(decoded, 0)[..., 0], cv2.merge([_plane(decoded, 1), _plane(decoded, 2)])
        else:
            nv12 = self._reformat(decoded, "nv12")
            planes = _plane(nv12, 0)[..., 0], _plane(nv12, 1, 2)
        return upright_nv12(*planes, quarter_turns, colour)

    def _reformat(self, decoded: VideoFrame, layout: str) -> VideoFrame:
        with self._lock:
            return self._reformatter.reformat(decoded, format=layout, threads=1)


def upright_nv12(luma: Array, chroma: Array, quarter_turns: int, colour: dict[str, Any]) -> Frame:
    return Frame(_turned(luma, quarter_turns), "nv12", chroma=_turned(chroma, quarter_turns), **colour)


def _plane(frame: VideoFrame, index: int, depth: int = 1) -> Array:
    plane = frame.planes[index]
    shape, strides = (plane.height, plane.width, depth), (plane.line_size, depth, 1)
    return np.ndarray(shape, np.uint8, memoryview(plane), 0, strides)


def _turned(pixels: Array, quarter_turns: int) -> Array:
    if not quarter_turns:
        return pixels
    import cv2

    turns = (cv2.ROTATE_90_COUNTERCLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_CLOCKWISE)
    return cv2.rotate(pixels, turns[quarter_turns - 1])


def _is_even_nv12(decoded: VideoFrame) -> bool:
    layout = decoded.sw_format
    return layout is not None and layout.name == "nv12" and decoded.width % 2 == decoded.height % 2 == 0


class _DefaultStreamPlane:
    """FFmpeg fills a device frame on CUDA's default stream, but PyAV refuses to be asked about streams."""

    def __init__(self, plane: Any) -> None:
        self._plane = plane

    def __dlpack_device__(self) -> Any:
        return self._plane.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None) -> Any:
        return self._plane.__dlpack__()
