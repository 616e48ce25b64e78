"""Runs tests/gpu in a process whose CUDA driver is `support.emulator`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from foveal.gpu.compiler import compile_cubin, kernel_source
from support.emulator import build_driver
from support.tensorrt_stand_in import VERSIONS, environment_for

GPU_TESTS = Path(__file__).parents[1] / "gpu"


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("emulator"))


def passes(name, environment):
    """How many tests pass, given that none fails or is skipped."""
    options = ["-q", "--capture=sys", "--tb=short", "-p", "no:faulthandler", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *options, GPU_TESTS / name]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    summary = re.search(r"^(\d+) passed(, \d+ warnings?)? in ", run.stdout, re.MULTILINE)
    assert summary, run.stdout[-6000:] + run.stderr[:6000]
    return int(summary[1])


@pytest.mark.parametrize("name", ["test_fit_kernel.py", "test_selection_kernels.py", "test_pipeline.py"])
def test_gpu_path(emulated, name):
    assert passes(name, emulated)


@pytest.mark.parametrize("version", VERSIONS)
def test_tensorrt_calls(emulated, version):
    bindings = environment_for(version, Path(emulated["EMULATED_GPU"]).parent)
    assert passes("test_tensorrt_calls.py", emulated | bindings)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_87", "sm_90", "sm_110", "sm_120"])
def test_kernels_compile(architecture):
    cubin = compile_cubin(kernel_source(), architecture)
    assert all(f".text.{kernel}\0".encode() in cubin for kernel in ("fit", "collect", "select_best"))
