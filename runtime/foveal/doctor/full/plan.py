"""The steps, in order. They are named and not imported, so that the doctor itself loads no library."""

from collections.abc import Iterator
from typing import NamedTuple

from foveal.doctor import CHECKS
from foveal.networks.backends import BACKENDS

PRECISIONS = ("float", "INT8")
CODECS = {"H.264": "libx264", "H.265": "libx265"}  # With the encoder that makes each one's clip.

_QUICK, _USUAL, _BUILD = 90, 300, 1200  # Seconds. A Jetson takes minutes to build an engine.
_HERE = "foveal.doctor.full"


class Step(NamedTuple):
    """`function` is a generator of findings, named as `module:name`.

    The step is skipped unless the steps that it `needs` did their work.
    """

    name: str
    function: str
    arguments: tuple[object, ...] = ()
    needs: tuple[str, ...] = ()
    seconds: float = _USUAL


def all_steps() -> list[Step]:
    """Engines come late, so that a run that is cut short in a build has found the rest."""
    return [
        *(Step(topic, "foveal.doctor:findings_of", (topic,), seconds=_QUICK) for topic in CHECKS),
        Step("Kernels, no graph", "foveal.doctor.machine:kernels", (False,), seconds=_QUICK),
        *_video_steps(),
        Step(_model("float"), f"{_HERE}.models:export"),
        Step("Kernels on the model", f"{_HERE}.networks:kernels_around_cpu", needs=(_model("float"),)),
        Step(_model("INT8"), f"{_HERE}.models:calibrate", needs=(_model("float"),)),
        *(step for name in reversed(BACKENDS) for step in _backend_steps(name)),
        Step("foveal run", f"{_HERE}.whole_job:run", (), (_model("float"), "H.264 software"), _BUILD),
        *_trtexec_steps(),
    ]


def _model(precision: str) -> str:
    return f"Model, {precision}"


def _video_steps() -> Iterator[Step]:
    for codec in CODECS:
        software = f"{codec} software"
        yield Step(software, f"{_HERE}.video:decode_in_software", (codec,), seconds=_QUICK)
        yield Step(f"{codec} hardware", f"{_HERE}.video:decode_in_hardware", (codec,), (software,), _QUICK)
    for kind in ("software", "hardware"):
        yield Step(f"Encoder, {kind}", f"{_HERE}.video:encode", (kind == "hardware",), seconds=_QUICK)


def _backend_steps(backend: str) -> Iterator[Step]:
    for precision in PRECISIONS:
        name, needs = f"{backend} {precision}", (_model(precision),)
        if BACKENDS[backend].on_gpu:
            yield Step(name, f"{_HERE}.networks:prepare", (backend, precision), needs, _BUILD)
            yield from _gpu_steps(name, "run_backend", backend, precision)
        else:
            yield Step(name, f"{_HERE}.networks:run_backend", (backend, precision, False), needs)


def _trtexec_steps() -> Iterator[Step]:
    for precision in PRECISIONS:
        name = f"trtexec {precision}"
        yield Step(name, f"{_HERE}.networks:build_by_trtexec", (precision,), (_model(precision),), _BUILD)
        yield from _gpu_steps(name, "run_trtexec_engine", precision)


def _gpu_steps(prepared: str, function: str, *arguments: str) -> Iterator[Step]:
    """Each has its own process, because a failed capture can leave CUDA unusable."""
    for graph, name in ((False, "no graph"), (True, "graph")):
        yield Step(f"{prepared}, {name}", f"{_HERE}.networks:{function}", (*arguments, graph), (prepared,))
