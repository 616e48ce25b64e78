import socket
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from foveal.cli import main
from foveal_export import export
from support.sources import NEED_SHARED, SOURCES


class Family(NamedTuple):
    source: Any
    onnx: Path


@pytest.fixture(scope="session")
def family_named(request, tmp_path_factory):
    """`family_named("yolov8")` is a small source model and its export for batches of up to 2, made once."""
    made = {}

    def make(name):
        if name not in made:
            folder = tmp_path_factory.mktemp(name)
            source = SOURCES[name](folder, request.getfixturevalue("shared") if name in NEED_SHARED else None)
            export(source.path, folder / "exported.onnx", batch=2, **source.options)
            made[name] = Family(source, folder / "exported.onnx")
        return made[name]

    return make


@pytest.fixture(params=SOURCES)
def family(request, family_named):
    """Runs a test on every family. Each gives 50 or more detections on `busy_frame()` above 0.001."""
    return family_named(request.param)


@pytest.fixture(scope="module", autouse=True)
def offline():
    """Foveal and Ultralytics both download well-known names, and no test may."""
    resolve = socket.getaddrinfo

    def loopback_only(host, *rest, **options):
        if host != "127.0.0.1":
            pytest.fail(f"A test tried to reach {host}.")
        return resolve(host, *rest, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", loopback_only)
        yield


@pytest.fixture
def refused(capfd, tmp_path):
    """Runs `foveal export`, shows that it failed cleanly and wrote nothing, and returns its message."""

    def run(*arguments):
        capfd.readouterr()
        assert main(["export", *map(str, arguments), "-o", str(tmp_path / "refused.onnx")]) == 1
        printed = capfd.readouterr()
        assert not printed.out
        assert not list(tmp_path.glob("refused*"))
        return printed.err.partition("foveal: ")[2]

    return run
