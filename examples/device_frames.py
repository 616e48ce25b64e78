"""Detect in a frame that another library holds and has changed on the GPU. Foveal reads it in place.

python examples/device_frames.py m.engine street.jpg torch|cupy|pycuda

Each library mirrors the picture, standing in for your own processing. None has to wait for its work to end:
Foveal's kernels wait for the stream that writes the frame.
"""

import argparse

import cv2

from foveal import Detector, Frame


def with_torch(detect, pixels):
    import torch

    with torch.cuda.stream(torch.cuda.Stream()):
        channels_first = torch.from_numpy(pixels).cuda().permute(2, 0, 1)
        mirrored_rgb = channels_first.flip(0, 2)
        return detect(Frame(mirrored_rgb.permute(1, 2, 0), "rgb"))  # Any strides will do.


def with_cupy(detect, pixels):
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        return detect(cupy.ascontiguousarray(cupy.asarray(pixels)[:, ::-1]))


def with_pycuda(detect, pixels):
    import pycuda.autoprimaryctx  # noqa: F401 (autoinit would make a context that Foveal cannot share)
    from pycuda import gpuarray

    return detect(gpuarray.to_gpu(pixels)[:, ::-1])


LIBRARIES = {"torch": with_torch, "cupy": with_cupy, "pycuda": with_pycuda}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("image")
    parser.add_argument("library", choices=LIBRARIES)
    given = parser.parse_args()
    with Detector(given.model) as detect:
        found = LIBRARIES[given.library](detect, cv2.imread(given.image))
    print(found.labels, found.boxes.tolist())


if __name__ == "__main__":
    main()
