import json
import re
import shutil

import pytest

from foveal.cli import main
from foveal.errors import FovealError
from foveal_calibration.cli.deploy import recommend


@pytest.mark.parametrize(
    ("int8_rate", "sound", "kind", "reason"),
    [
        (150, ["float", "int8"], "int8", "1.50 times as fast"),
        (102, ["float", "int8"], "float", "only 1.02 times"),
        (150, ["float"], "float", "INT8 does not keep"),
        (90, ["int8"], "int8", "FP16 does not keep"),
    ],
)
def test_recommendation(int8_rate, sound, kind, reason):
    chosen, why = recommend({"float": 100, "int8": int8_rate}, sound, [], on_gpu=True)
    assert chosen == kind
    assert reason in why


def test_int8_that_was_never_made_is_not_called_inaccurate():
    assert "no INT8 model was made" in recommend({"float": 100}, ["float"], [], on_gpu=True)[1]


def test_int8_that_is_only_unproven_is_not_called_inaccurate():
    assert "not proven" in recommend({"float": 100, "int8": 150}, ["float"], ["int8"], on_gpu=True)[1]


@pytest.mark.parametrize(("images", "models"), [(32, ["model.onnx", "model.int8.onnx"]), (5, ["model.onnx"])])
@pytest.mark.desktop
def test_deploy_without_a_gpu(shared, tmp_path, monkeypatch, capsys, images, models):
    monkeypatch.setattr("foveal_calibration.cli.deploy.has_gpu", lambda: False)
    monkeypatch.setattr("foveal_calibration.cli.deploy._TIMING_SECONDS", 0)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").mkdir()
    for path in sorted((shared / "coco" / "calibration").iterdir())[:images]:
        shutil.copy(path, tmp_path / "images")
    options = ["--images", "images", "--size", "128", "--max-loss", "inf"]
    assert main(["deploy", str(shared / "models" / "yolov8n.pt"), *options]) == 0
    report, said = json.loads((tmp_path / "deployed" / "report.json").read_text()), capsys.readouterr().out
    assert [model["name"] for model in report["models"]] == ["yolov8n.pt", *models]
    assert report["models"][1]["failures"] == []
    assert ("No INT8 model was made" in said) == (len(models) == 1)
    assert said.count("frames a second") == len(models)
    assert ("OpenVINO INT8 on the CPU" in said) == (len(models) == 2)
    assert re.search(r"^Use deployed/model(\.int8)?\.onnx: ", said, re.MULTILINE)
    assert "No engine was built" in said
    flattered = ["calibrated on these images" in " ".join(model["doubts"]) for model in report["models"][1:]]
    assert flattered == [False, True][: len(models)]


@pytest.mark.desktop
def test_calibration_never_sees_the_images_of_the_report(shared, tmp_path, monkeypatch):
    calls = []

    def calibrate(model, images, output, options):
        calls.append((images, options.val, options.labels))
        raise FovealError("Skipped.")

    monkeypatch.setattr("foveal_calibration.calibrate", calibrate)
    monkeypatch.setattr("foveal_calibration.cli.deploy.has_gpu", lambda: False)
    monkeypatch.setattr("foveal_calibration.cli.deploy._TIMING_SECONDS", 0)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "val").mkdir()
    for path in sorted((shared / "coco" / "calibration").iterdir())[-4:]:
        shutil.copy(path, tmp_path / "val")
    val = ["--val", str(tmp_path / "val")]
    assert deploy_again(shared, "yolox_nano.onnx", *val, "--require-proof") == 1
    assert calls == [(str(shared / "faults/labels/clean/images"), None, None)]
    report = json.loads((tmp_path / "deployed/report.json").read_text())
    assert (report["images"], report["source"], report["verdict"]) == (4, val[1], "not proven")


@pytest.fixture
def deployed(blob_model, tmp_path, monkeypatch):
    """The folder of an earlier deployment on a GPU, and too few images for another INT8 model."""
    monkeypatch.setattr("foveal_calibration.cli.deploy.has_gpu", lambda: False)
    monkeypatch.setattr("foveal_calibration.cli.deploy._TIMING_SECONDS", 0)
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "deployed").mkdir()
    for name in ("model.onnx", "model.int8.onnx", "model.engine", "model.int8.engine"):
        shutil.copy(blob_model, folder / name)
        shutil.copy(f"{blob_model}.spec.json", folder / f"{name}.spec.json")
    (folder / "report.html").write_text("the first report")
    return folder


@pytest.mark.desktop
def test_deploy_fails_as_eval_does_if_images_could_not_be_read(shared, deployed, tmp_path, capsys):
    (tmp_path / "val").mkdir()
    shutil.copy(max((shared / "coco" / "calibration").iterdir()), tmp_path / "val")
    (tmp_path / "val/broken.png").write_text("not a picture")
    assert deploy_again(shared, "yolox_nano.onnx", "--val", "val", "--no-limits") == 1
    assert "The figures cover the rest" in capsys.readouterr().err


def deploy_again(shared, checkpoint, *options):
    images = shared / "faults/labels/clean/images"
    return main(["deploy", str(shared / "models" / checkpoint), "--images", str(images), *options])


@pytest.mark.desktop
def test_a_second_deploy_leaves_no_model_of_the_first_and_all_of_the_users(shared, deployed):
    (deployed / "model.engine.spec.json").unlink()
    (deployed / "site.engine").touch()
    assert deploy_again(shared, "yolox_nano.onnx") == 0
    assert {path.name for path in deployed.iterdir()} == {
        *("model.onnx", "model.onnx.spec.json", "report.html", "report.json"),
        *("model.engine", "site.engine"),
    }


@pytest.mark.parametrize(
    ("checkpoint", "options"),
    [
        ("missing.pt", []),
        ("yolox_nano.onnx", ["--val", "typo", "--labels", "typo.json"]),
        ("yolox_nano.onnx", ["--val", "typo"]),
    ],
)
@pytest.mark.desktop
def test_a_mistyped_deploy_leaves_the_first_whole(shared, deployed, checkpoint, options):
    before = {path: path.read_bytes() for path in deployed.iterdir()}
    assert deploy_again(shared, checkpoint, *options) == 1
    assert {path: path.read_bytes() for path in deployed.iterdir()} == before
