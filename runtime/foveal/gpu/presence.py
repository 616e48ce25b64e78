"""Whether this machine has an NVIDIA GPU, asked without any CUDA package."""

import ctypes
import logging
import sys
from functools import cache

_NO_GPU = (34, 100)  # CUDA_ERROR_STUB_LIBRARY and CUDA_ERROR_NO_DEVICE.


@cache
def has_gpu() -> bool:
    try:
        status = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0)
    except OSError:
        return False
    if status and status not in _NO_GPU:
        logging.getLogger("foveal").warning(
            "The NVIDIA driver does not start (CUDA error %d), so no GPU is used. Check nvidia-smi.", status
        )
    return bool(status == 0)
