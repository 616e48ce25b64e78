"""The Python packages, which must suit the machine and each other."""

import re
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import distributions
from pathlib import Path

from foveal.build.installed import installed_module, load_library
from foveal.doctor.findings import Finding
from foveal.doctor.machine import has_bindings, l4t
from foveal.errors import FovealError
from foveal.gpu.presence import has_gpu, newest_cuda

SYSTEM_LIBRARIES = Path("/usr/lib")

_OLDEST_CUDA = 12
_FIRST_L4T_OF_JETPACK_7 = 38


def installed() -> dict[str, str]:
    """Each distribution's version. Of two with one name, the one that is imported."""
    found = reversed([each for each in distributions() if each.name])
    return {each.name.lower().replace("_", "-"): each.version for each in found}


def _named(pattern: str) -> list[str]:
    return sorted(name for name in installed() if re.fullmatch(pattern, name))


def platform_extra() -> str:
    if release := l4t():
        return "jetpack7" if release[0] >= _FIRST_L4T_OF_JETPACK_7 else "jetpack6"
    newest = newest_cuda()
    if not (newest and has_gpu()) or newest[0] < _OLDEST_CUDA:
        return "cpu"
    if newest[0] == _OLDEST_CUDA:
        return "cuda12"
    if installed_module() == "tensorrt_rtx":
        return "rtx"
    return "ort-cuda13" if _named("onnxruntime-gpu") and not installed_module() else "cuda13"


def _install(*, without: list[str] | None = None) -> str:
    removal = f"pip uninstall -y {' '.join(without)} && " if without else ""
    return f"In Foveal's clone, run `{removal}pip install '.[{platform_extra()}]'`."


def reinstall_all() -> str:
    return f"Make a new virtual environment. {_install()}"


def cuda() -> Iterator[Finding]:
    newest = newest_cuda()
    if not (newest and has_gpu()):
        return
    if newest[0] < _OLDEST_CUDA:
        yield Finding(f"the driver stops at CUDA {newest[0]}", "Install NVIDIA driver 525 or later.")
        return
    if not has_bindings():
        yield Finding("cuda-bindings is not installed, so the GPU is not used", _install())
        return
    versions = installed()
    majors = {name: int(name[-2:]) for name in _named(r"(tensorrt.*|nvidia-cuda-nvrtc)-cu1\d")}
    majors |= {name: int(versions[name].split(".")[0]) for name in _named("cuda-bindings|nvidia-cuda-nvrtc")}
    # A desktop's driver runs older CUDA too. A Jetson has the libraries of one version only.
    wrong = [name for name, major in majors.items() if major > newest[0] or (l4t() and major < newest[0])]
    if wrong:
        parts = _named("|".join(f"{name}(-bindings|-libs)?" for name in wrong))
        wrappers = _named("tensorrt|tensorrt-rtx") if any("tensorrt" in name for name in wrong) else []
        said = ", ".join(f"{name} is for CUDA {majors[name]}" for name in wrong)
        yield Finding(f"the driver is for CUDA {newest[0]}, but {said}", _install(without=parts + wrappers))
    else:
        yield Finding(", ".join(f"{name} {versions[name]}" for name in majors))


def opencv() -> Iterator[Finding]:
    from_pip = _named(r"opencv(-contrib)?-python(-headless)?")
    if len(from_pip) > 1 or (from_pip and l4t()):
        clash = "hides JetPack's OpenCV" if len(from_pip) == 1 else "overwrite each other"
        yield Finding(f"{' and '.join(from_pip)} {clash}", _install(without=from_pip))
        return
    try:
        yield Finding(import_module("cv2").__version__)
    except ModuleNotFoundError:
        yield _missing("cv2", "libopencv-python")
    except (AttributeError, ImportError) as error:
        if re.search(r"lib(GL|glib|gthread|xcb)", str(error)):
            fix = "Run `sudo apt install libgl1 libglib2.0-0`."
        else:  # On a Jetson it is NumPy 2, which the platform extra replaces.
            fix = _install(without=from_pip)
        yield Finding(f"it does not load: {error}", fix)


def _missing(module: str, jetpack_package: str) -> Finding:
    """A module that JetPack, or NVIDIA's packages for a desktop, install for the system's Python."""
    if hidden := next(SYSTEM_LIBRARIES.glob(f"python3*/dist-packages/{module}"), None):
        return Finding(
            f"{hidden} is hidden from this Python",
            f"Make the environment again, with `/usr/bin/python3 -m venv --clear --system-site-packages "
            f"{sys.prefix if sys.prefix != sys.base_prefix else '.venv'}`. {_install()}",
        )
    return Finding("not installed", f"Run `sudo apt install {jetpack_package}`." if l4t() else _install())


def onnx_runtime() -> Iterator[Finding]:
    names = _named(r"onnxruntime(-(gpu|directml|openvino|training))?")
    if len(names) > 1:
        yield Finding(f"{' and '.join(names)} overwrite each other", _install(without=names))
        return
    try:
        runtime = import_module("foveal.networks.onnx_runtime").onnxruntime
        yield Finding(f"{runtime.__version__}, with {', '.join(runtime.get_available_providers())}")
    except (AttributeError, ImportError) as error:
        yield Finding(f"it does not load: {error}" if names else "not installed", _install(without=names))


def tensorrt() -> Iterator[Finding]:
    if not installed_module():
        is_wanted = has_gpu() and platform_extra() != "ort-cuda13"
        yield _missing("tensorrt", "python3-libnvinfer") if is_wanted else Finding("not installed")
        return
    try:
        library = load_library()
        if has_gpu():
            library.create(library.trt.Runtime)
    except FovealError as error:
        fix = "Run `sudo apt install nvidia-jetpack`." if l4t() else _install(without=_named("tensorrt.*"))
        yield Finding(str(error), fix)
    else:
        yield Finding(str(library.target))


def trtexec() -> Iterator[Finding]:
    from foveal.build.trtexec import find_trtexec, target_of

    if not (program := find_trtexec()):
        yield Finding("not found; only `foveal build --trtexec` needs it")
        return
    try:
        yield Finding(f"{program}, {target_of(program)}")
    except FovealError as error:
        yield Finding(str(error), "Install TensorRT 10.3 or later from NVIDIA, or build without --trtexec.")
