import base64
import json
import re

import cv2
import numpy as np
import pytest
from onnx import numpy_helper

from foveal.cli import main
from foveal.errors import FovealError
from foveal.files.size_limits import FileLimit
from foveal.networks.onnx_runtime import OnnxCpuNetwork
from foveal_calibration import calibrate, evaluate
from foveal_export.graph.saving import save_model
from support.altered import Altered
from support.blobs import blob_detector
from support.graphs import deep_blob_detector, write_scenes


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "labels.json").write_text(json.dumps(write_scenes(folder / "images", range(40))))
    save_model(blob_detector(), folder / "first.onnx")
    return folder


def halve_scores(outputs):
    half = 0.5 / (1 + np.exp(-outputs["score"]))
    outputs["score"] = np.log(half / (1 - half))


def shift_boxes(outputs):
    outputs["box"] += np.float32([-1, 0, 1, 0])[:, None, None] / 64  # A quarter of a pixel.


def drop_red(outputs):
    outputs["score"][:, 0] = -20


def add_boxes(outputs):
    outputs["score"][:, 0, 0, 0] = 3


def drop_everything(outputs):
    outputs["score"][:] = np.nan


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(
    ("alter", "failure"),
    [
        (halve_scores, "scores shift by -0.4"),
        (shift_boxes, "boxes shift by 0.0156"),
        (drop_red, "of the boxes agree"),
        (add_boxes, "of the boxes agree"),
        (drop_everything, "0.000 of the boxes agree"),
    ],
)
def test_a_damaged_model_fails(data, alter, failure, labelled):
    result = evaluate(
        [data / "first.onnx", Altered(alter)], data / "images", labelled and data / "labels.json"
    )
    assert failure in " ".join(result.failures)


def test_ap_alone_would_miss_halved_scores_but_sees_a_lost_class(data):
    models = [data / "first.onnx", Altered(halve_scores), Altered(drop_red)]
    first, halved, dropped = evaluate(models, data / "images", data / "labels.json", confidence=0.5).models
    assert (first.accuracy.ap, first.accuracy.recall) == (pytest.approx(100), 1)
    assert (halved.accuracy.ap_change.value, halved.accuracy.recall, halved.agreement.recall.value) == (
        0,
        0,
        0,
    )
    assert {each.name: round(each.ap) for each in dropped.accuracy.classes} == {
        "red": 0,
        "green": 100,
        "blue": 100,
    }
    assert "it loses 33.33 mAP" in dropped.failures[0]


def test_models_agree_by_class_name_not_by_id(data):
    model = blob_detector(names=("Blue", "GREEN", "red"))
    weights = model.graph.initializer[0]
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights)[::-1], weights.name))
    result = evaluate([data / "first.onnx", OnnxCpuNetwork(model.SerializeToString())], data / "images")
    assert (result.models[1].agreement.matched.value, result.failures) == (1, [])


def test_models_with_no_class_in_common_are_refused(data):
    other = OnnxCpuNetwork(blob_detector(names=("a", "b", "c")).SerializeToString())
    with pytest.raises(FovealError, match="shares no class"):
        evaluate([other], data / "images", data / "labels.json")


def test_agreeing_on_nothing_is_no_pass(data):
    result = evaluate([Altered(drop_everything), Altered(drop_everything)], data / "images")
    assert "neither model detects anything" in result.failures[0]


def test_the_command_gates_and_still_writes_its_results(data, tmp_path, capsys):
    save_model(blob_detector(names=("green", "red", "blue")), tmp_path / "swapped.onnx")

    def run(second, *options):
        return main(
            list(map(str, ["eval", data / "first.onnx", second, "--images", data / "images", *options]))
        )

    assert run(data / "first.onnx", "--labels", data / "labels.json", "--per-class") == 0
    table = capsys.readouterr().out
    assert re.search(r"^mAP +100.00 +100.00\n  change +\+0.00 \+/- 2.50$", table, re.MULTILINE)
    assert re.search(r"^green +\d+ +100.00 ", table, re.MULTILINE)
    assert run(tmp_path / "swapped.onnx", "--json", tmp_path / "out.json") == 1
    assert "--min-agreement is 0.97" in capsys.readouterr().err
    assert json.loads((tmp_path / "out.json").read_text())["models"][1]["failures"]
    assert run(tmp_path / "swapped.onnx", "--min-agreement", "0.1") == 0
    capsys.readouterr()
    assert run(tmp_path / "swapped.onnx", "--no-limits", "--json", "-") == 0
    assert json.loads(capsys.readouterr().out)["images"] == 40
    assert run(data / "first.onnx", "--labels", data / "labels.json", "--json", data / "labels.json") == 1
    assert "also an input" in capsys.readouterr().err


def test_an_option_for_checkpoints_is_not_ignored(data):
    with pytest.raises(FovealError, match="--classes applies to checkpoints"):
        evaluate([data / "first.onnx"], data / "images", data / "labels.json", source={"classes": "red"})


def test_one_model_needs_labels(data):
    with pytest.raises(FovealError, match="nothing to compare"):
        evaluate([data / "first.onnx"], data / "images")


def test_the_report_is_whole_in_itself_and_keeps_names_as_text(data, tmp_path):
    source, quantised = tmp_path / "<img src=x>.onnx", tmp_path / "int8.onnx"
    save_model(deep_blob_detector(fragile=[2]), source)
    calibrate(source, data / "images", quantised)
    evaluate([source, quantised], data / "images", data / "labels.json", html=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;img src=x&gt;.onnx" in page
    assert page.count("<polyline") == 2 * 4
    assert re.search(r"layer2</th>\s*<td>32.3%</td>\s*<td>float: too sensitive", page)
    assert not re.search(r"<script|<link|href=|url\(", page)
    pictures = re.findall(r'<img src="?([^" ]*)', page)
    assert len(pictures) == 8
    for picture in pictures:
        jpeg = base64.b64decode(picture.removeprefix("data:image/jpeg;base64,"), validate=True)
        assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).shape == (64, 128, 3)


@pytest.mark.parametrize(
    ("name", "size", "names"),
    [("yolov8n.pt", 160, None), ("retinanet_r18.pth", 128, "background,person,car,chair")],
)
def test_a_checkpoint_equals_its_export_at_the_exports_size(exported, shared, tmp_path, name, size, names):
    for image in sorted((shared / "coco/val").iterdir())[:12]:
        (tmp_path / image.name).symlink_to(image)
    models = [
        shared / "models" / name,
        exported(name, "--size", str(size), *(["--stock", "--names", names] if names else [])),
    ]
    result = evaluate(models, tmp_path, shared / "coco/val.json", source={"names": names, "stock": True})
    checkpoint, export = result.models
    assert checkpoint.input_size == export.input_size == (size, size)
    assert checkpoint.accuracy.ap > 0
    assert export.accuracy.ap_change.value == pytest.approx(0, abs=0.05)
    assert export.agreement.matched.value == 1


def test_losing_no_ap_from_none_is_no_pass(data):
    models = [OnnxCpuNetwork(blob_detector(names=("green", "blue", "red")).SerializeToString())] * 2
    (failure,) = evaluate(models, data / "images", data / "labels.json").failures
    assert "the first model scores only 0.00 mAP" in failure


def test_a_class_that_the_labels_spell_in_two_ways_is_refused(data, tmp_path):
    coco = json.loads((data / "labels.json").read_text())
    coco["categories"].append({"id": 1, "name": "Red"})
    coco["annotations"][0]["category_id"] = 1
    (tmp_path / "labels.json").write_text(json.dumps(coco))
    with pytest.raises(FovealError, match="boxes of both 'red' and 'Red'"):
        evaluate([data / "first.onnx"], data / "images", tmp_path / "labels.json")


@pytest.mark.parametrize("labelled", [False, True])
def test_an_unreadable_image_fails_the_command_after_the_report(data, tmp_path, capsys, labelled):
    (labels := tmp_path / "labels.json").write_text(json.dumps(write_scenes(tmp_path / "images", range(5))))
    min((tmp_path / "images").iterdir()).write_text("not a picture")
    inputs = [data / "first.onnx"] * 2 + ["--images", tmp_path / "images"] + ["--labels", labels] * labelled
    assert main(["eval", *map(str, inputs), "--json", str(tmp_path / "report.json")]) == 1
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["images"], report["damage"] in capsys.readouterr().err) == (4, True)


def test_only_the_back_end_reads_a_whole_onnx_file(data, monkeypatch):
    read, reads = FileLimit.read_bytes, []
    monkeypatch.setattr(FileLimit, "read_bytes", lambda limit, path: reads.append(path) or read(limit, path))
    evaluate([data / "first.onnx"], data / "images", data / "labels.json", backend="cpu")
    assert reads.count(data / "first.onnx") == 1


@pytest.mark.parametrize(
    "content", [b"", b"\xff" * 5000, b"\x72\xff\xff\xff\xff\x7f", b"\x3a" + b"\xff" * 20 + b"\1"]
)
def test_a_file_that_is_not_onnx_is_named(data, tmp_path, content):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(FovealError, match=r"bad\.onnx is not an ONNX file"):
        evaluate([tmp_path / "bad.onnx"], data / "images", data / "labels.json")
