"""A CUDA driver that runs Foveal's kernels on the CPU, under AddressSanitizer."""

import os
import subprocess
from pathlib import Path
from unittest import mock

from foveal.gpu.compiler import kernel_source, load_cubin

HERE = Path(__file__).parent
# Fibers have stacks that AddressSanitizer does not know; the bounds check covers local arrays instead.
SANITIZE = ["-fsanitize=address,bounds,alignment,shift,signed-integer-overflow", "-fno-sanitize-recover=all"]
COMPILE = ["g++", "-std=c++17", "-O1", "-g", "-fPIC", "-ffp-contract=off", "-U_FORTIFY_SOURCE", f"-I{HERE}"]


def build_driver(folder):
    """Returns the environment in which a new process finds an emulated GPU."""
    (folder / "kernels.cpp").write_text(f'#include "cuda_on_cpu.h"\n{kernel_source()}')
    sources = [HERE / "driver.cpp", HERE / "threads.cpp", "kernels.o"]
    for command in (
        [*COMPILE, *SANITIZE, "--param=asan-stack=0", "-c", "kernels.cpp"],
        [*COMPILE, "-shared", "-Wl,-soname,libcuda.so.1", *sources, "-lubsan", "-o", "libcuda.so.1"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    # NVRTC crashes under AddressSanitizer, so the cubin is cached beforehand.
    with mock.patch.dict(os.environ, FOVEAL_CACHE=str(folder)):
        load_cubin("sm_87")
    preload = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    return os.environ | {
        "LD_LIBRARY_PATH": str(folder),
        "FOVEAL_CACHE": str(folder),
        "LD_PRELOAD": " ".join(preload),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
        "EMULATED_GPU": str(folder / "libcuda.so.1"),
    }
