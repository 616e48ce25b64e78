import json
import re

import cv2
import numpy as np
import pytest

from foveal.cli import main
from foveal.errors import FovealError
from foveal_calibration import Calibration, evaluate
from foveal_calibration.datasets.image_sets import ImageSet
from foveal_calibration.datasets.labels import read_labels
from foveal_calibration.evaluation.intervals import share
from foveal_calibration.evaluation.limits import LOSS, MEASURES, check_limit
from foveal_calibration.evaluation.results import Estimate
from foveal_calibration.evaluation.table import as_text, class_tables
from foveal_calibration.int8 import validators
from foveal_export.graph.saving import save_model
from support.altered import Altered
from support.blobs import blob_detector, blob_frame
from support.browser import Browser
from support.graphs import write_scenes
from support.servers import wait_until


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for name, count in ("enough", 210), ("many", 60), ("few", 12):
        (folder / f"{name}.json").write_text(json.dumps(write_scenes(folder / name, range(count))))
    save_model(blob_detector(), folder / "first.onnx")
    save_model(blob_detector(names=("green", "red", "blue")), folder / "swapped.onnx")
    return folder


@pytest.mark.parametrize(
    ("value", "margin", "verdict", "within", "needed"),
    [
        (0.2, 0.25, "passed", True, None),
        (0.2, 0.6, "not proven", True, 410),
        (0.8, 0.9, "not proven", False, 900),
        (1.39, 0.76, "failed", False, None),
        (0.499, 0.5, "not proven", True, None),
        (0.0, None, "not proven", True, None),
    ],
)
def test_a_limit_is_proven_only_by_the_whole_interval(value, margin, verdict, within, needed):
    check = check_limit("mAP loss", LOSS, Estimate(value, margin), 0.5, 100)
    assert (check.verdict, check.within) == (verdict, within)
    assert check.images_needed == pytest.approx(needed, abs=10)


@pytest.mark.parametrize("agreeing", [[2, 2], [99, 100]])
def test_the_images_asked_for_are_about_enough(agreeing):
    def check(images):
        parts, wholes = (np.diff(np.arange(images + 1) * 2 * count // agreeing[1]) for count in agreeing)
        return check_limit("", MEASURES["--min-agreement"], share(parts, wholes), 0.97, images)

    needed = check(50).images_needed
    assert [check(int(needed * factor)).verdict for factor in (0.6, 1.3)] == ["not proven", "passed"]


@pytest.mark.parametrize(
    ("model", "images", "options", "verdict", "status"),
    [
        ("first", "enough", ["--require-proof"], "passed", 0),
        ("swapped", "many", [], "failed", 1),
        ("first", "few", [], "not proven", 0),
        ("first", "few", ["--require-proof"], "not proven", 1),
    ],
)
def test_each_model_gets_its_verdict(data, tmp_path, capsys, model, images, options, verdict, status):
    inputs = [data / "first.onnx", data / f"{model}.onnx", "--images", data / images]
    outputs = ["--labels", data / f"{images}.json", "--json", tmp_path / "out.json"]
    assert main(list(map(str, ["eval", *inputs, *outputs, *options]))) == status
    table, log = capsys.readouterr()
    assert table.startswith(f"{verdict.upper()}: {model}.onnx")
    assert json.loads((tmp_path / "out.json").read_text())["verdict"] == verdict
    assert bool(re.search(r"about \d+ images would tell", log)) == (verdict == "not proven")
    assert table.count("(decides)") == (verdict != "passed")
    assert re.search(r"^Box agreement +\d\.\d+ \+/- 0\.\d+ +at least 0\.97 ", table, re.MULTILINE)
    assert re.search(
        rf"^Images +\d+ from {data / images}\nLabels +{data / images}\.json", table, re.MULTILINE
    )


def test_models_that_do_not_differ_on_180_objects_may_differ_on_3_in_180(data):
    result = evaluate([data / "first.onnx"] * 2, data / "many", data / "many.json")
    check = result.models[1].checks[0]
    assert (check.figure, result.verdict) == (Estimate(0, pytest.approx(100 * 3 / 180)), "not proven")
    assert check.images_needed == 210


def test_one_model_cannot_meet_a_demand_for_proof(data):
    words = ["eval", data / "first.onnx", "--images", data / "few", "--labels", data / "few.json"]
    assert main([*map(str, words), "--require-proof"]) == 1


def test_a_figure_past_its_limit_fails_the_command_even_if_it_may_be_chance(data):
    calls = iter(range(100))

    def blind_once(outputs):
        outputs["score"][:] -= 40 * (next(calls) == 3)

    result = evaluate([data / "first.onnx", Altered(blind_once)], data / "few")
    assert (result.verdict, len(result.failures)) == ("not proven", 1)
    assert "is past --min-agreement" in as_text(result).splitlines()[0]


def test_a_model_that_is_blind_to_a_rare_class_fails(data, tmp_path):
    (tmp_path / "classes.txt").write_text("red\ngreen\nblue\n")
    for index in range(60):
        blobs = {(x, y): "red" for x in range(8) for y in range(3)} | ({} if index % 5 else {(0, 3): "blue"})
        cv2.imwrite(str(tmp_path / f"{index}.png"), blob_frame(blobs))
        rows = [f"{2 * (y == 3)} {(x + 0.5) / 8} {(y + 0.5) / 4} 0.125 0.25\n" for x, y in blobs]
        (tmp_path / f"{index}.txt").write_text("".join(rows))
    blind = Altered(lambda outputs: outputs["score"][:, 2].fill(-20))
    result = evaluate([data / "first.onnx", blind], tmp_path, tmp_path)
    assert result.verdict == "failed"
    assert "loses 50.00 all-class mAP" in result.failures[0]


def lose_last_cell_and_add_first(outputs):
    outputs["score"][:, :, 3, 7] = -20
    outputs["score"][:, :, 1] -= 1  # Changes every box of a crowd a little.
    outputs["score"][:, 1, 0, 0] = 3


@pytest.fixture(scope="module")
def report(data):
    """Ten crowded images, one with a lost box that is not labelled, and one with a lost object."""
    scenes = {f"crowd{index}": {(column, 1): "red" for column in range(8)} for index in range(10)}
    scenes |= {"known": {(7, 3): "blue", (2, 2): "green"}, "unlabelled": {(7, 3): "green"}}
    (data / "site").mkdir()
    (data / "site/classes.txt").write_text("red\ngreen\nblue\n")
    for name, blobs in scenes.items():
        cv2.imwrite(str(data / f"site/{name}.png"), blob_frame(blobs, 4))
        rows = [
            f"{['red', 'green', 'blue'].index(colour)} {(x + 0.5) / 8} {(y + 0.5) / 4} 0.125 0.25\n"
            for (x, y), colour in blobs.items()
        ]
        (data / f"site/{name}.txt").write_text("".join(rows * (name != "unlabelled")))
    long_name = data / "warehouse_detector_640x384_2026_final.int8.onnx"
    save_model(blob_detector(), long_name)
    models = [data / "first.onnx", Altered(lose_last_cell_and_add_first), long_name]
    return evaluate(models, data / "site", data / "site", html=data / "report.html")


def test_the_image_with_a_lost_object_comes_first(data, report):
    figures = (data / "report.html").read_text(encoding="utf-8").split("<figcaption><strong>")[1:]
    assert [figure.partition("<")[0] for figure in figures[:2]] == ["known.png", "unlabelled.png"]
    assert "lost 1 labelled object, added 1 box" in figures[0]
    assert 'class="lost" x="448.0" y="192.0" width="64.0" height="64.0"' in figures[0]
    assert sorted(re.findall(r'<rect class="(\w+)"', figures[0])) == [
        "kept",
        *["labelled"] * 2,
        "lost",
        "new",
    ]


def test_one_object_in_many_frames_proves_nothing(data, tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "still.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 30, (128, 64))
    for _ in range(150):
        video.write(blob_frame({(1, 1): "red"}))
    video.release()
    assert evaluate([data / "first.onnx"] * 2, tmp_path / "still.avi").verdict == "not proven"


def test_classes_that_got_worse_come_first(report):
    rows = class_tables(report)["AP of each class"][1:]
    assert (rows[0][0], rows[0][3], rows[1][:2]) == ("blue", "0.00 (-100.00)", ["red", "80"])


def test_the_report_names_the_classes_that_were_not_compared(data, tmp_path):
    save_model(blob_detector(names=("red", "class1", "class2")), tmp_path / "other.onnx")
    result = evaluate([data / "first.onnx", tmp_path / "other.onnx"], data / "few")
    assert re.search(r"^Not compared +green, blue,", as_text(result), re.MULTILINE)


def test_the_page_fits_a_phone_and_a_desktop(data, report):
    with Browser() as browser:
        browser.open((data / "report.html").as_uri())
        wait_until(lambda: browser.evaluate("document.images.length && document.readyState == 'complete'"))
        browser.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
        for width, height in (360, 740), (1320, 900):
            size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
            browser.call("Emulation.setDeviceMetricsOverride", **size)

            def edges(selector, edge):
                nodes = f"[...document.querySelectorAll('{selector}')]"
                return browser.evaluate(f"{nodes}.map(node => node.getBoundingClientRect().{edge})")

            assert max(edges("td, th, p, dd, img, b", "right")) <= width
            assert max(edges(".verdict", "bottom")) < height
            assert edges("img", "top")[0] < 3 * height
            assert edges(".picture svg", "bottom") == edges("img", "bottom")
        assert browser.texts(".verdict strong") == ["Failed", "Not proven"]


def test_images_of_one_name_are_told_apart(data, tmp_path):
    for camera in "dock", "gate":
        write_scenes(tmp_path / camera, range(1))
    blind = Altered(lambda outputs: outputs["score"].fill(-20))
    evaluate([data / "first.onnx", blind], tmp_path, html=tmp_path / "report.html")
    titles = re.findall("<figcaption><strong>(.*?)<", (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert sorted(titles) == ["dock/0.png", "gate/0.png"]


def test_a_validator_reports_on_images_that_it_did_not_choose_on(data, monkeypatch):
    images = ImageSet.read(read_labels(data / "few.json", data / "few"))
    validator = validators.LabelValidator(blob_detector(), images, hold_back=True)
    read, seen = validators.read_image, []
    monkeypatch.setattr(validators, "read_image", lambda path: seen.append(path) or read(path))
    validator(blob_detector())
    report = validator.report(None, blob_detector(names=("green", "red", "blue")))
    assert sorted(seen) == sorted(images.boxes)
    assert (report.images, report.loss.value) == (12 - validator.image_count, pytest.approx(200 / 3))


def test_the_record_gives_the_held_back_loss_and_a_proven_miss_is_refused(data):
    images = ImageSet.read(read_labels(data / "many.json", data / "many"))
    validator = validators.LabelValidator(blob_detector(), images, hold_back=True)
    flattered = Calibration("mse", 100, validator.image_count, "labels", -0.44, 0, [])
    summary = validator.measured(flattered, blob_detector(), 0.3).summary()
    assert re.search(r"loss 0\.00 \+/- 0\.00 .* no part in any choice\.\nPassed", summary)
    with pytest.raises(FovealError, match=r"loses 66\.67 .* on the other half"):
        validator.measured(flattered, blob_detector(names=("green", "red", "blue")), 0.3)
