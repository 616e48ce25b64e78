import socket

import pytest

from foveal.cli import main
from support.families import FAMILIES


@pytest.fixture(params=FAMILIES)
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
