"""Where frames come from: images, folders, videos and cameras."""

import os
from pathlib import Path

from foveal.errors import FovealError
from foveal.files import StrPath
from foveal.sources.address import Address
from foveal.sources.base import Capture, Source
from foveal.sources.images import ImageSource, is_image, list_images

__all__ = ["Capture", "Source", "open_source"]


def open_source(text: StrPath) -> Source:
    address = Address(os.fspath(text))
    path = Path(address.text)
    if not address.is_path:
        raise FovealError(f"{address.shown} does not exist.")
    if path.is_dir():
        return ImageSource(list_images(path))
    if is_image(path):
        return ImageSource([path])
    from foveal.sources.video import VideoSource

    return VideoSource(address)
