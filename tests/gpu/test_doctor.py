import pytest

from foveal.doctor import kernels, machine

pytestmark = pytest.mark.gpu


def test_it_names_the_gpu_and_its_cuda():
    assert ", sm_" in next(machine.gpus()).text
    assert "for CUDA up to 1" in next(machine.driver()).text


def test_the_kernels_agree_with_the_cpu_path():
    same, total = kernels.compare_paths()
    assert same == total > 500
    assert next(machine.kernels()).fix is None


def test_kernels_that_go_wrong_are_noticed(monkeypatch):
    copy = kernels.copy_on_device
    monkeypatch.setattr(
        kernels, "copy_on_device", lambda stream, to, at, size: copy(stream, to, at + 4, size - 4)
    )
    assert "--backend cpu" in next(machine.kernels()).fix
