import json
import struct

import av
import cv2
import numpy as np
import onnx
import pytest

from foveal import Detector
from foveal.build.half import to_half
from foveal.cli import main
from foveal_calibration import Calibration
from foveal_calibration.record import HeldBack
from foveal_export.graph.saving import save_model
from support.conversions import QuantisedGraph
from support.graphs import blob_scene, deep_blob_detector, write_scenes
from support.rtx import build_with_rtx


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes") / "my 图片"
    write_scenes(folder, range(48))
    return folder


@pytest.fixture
def calibrate(tmp_path, scenes, capsys):
    """Gives the INT8 model, or the message if the command fails."""

    def run(*options, fragile=(), images=scenes, model=None):
        source, output = tmp_path / "m.onnx", tmp_path / "m.int8.onnx"
        save_model(model or deep_blob_detector(fragile), source)
        words = ["calibrate", source, "--images", images, "-o", output, *options]
        if main(list(map(str, words))):
            assert not output.exists()
            return capsys.readouterr().err.splitlines()[-1]
        return onnx.load(output)

    return run


def int8_layers(model):
    return [node.name for node in QuantisedGraph(model).int8_convolutions()]


def test_a_robust_model_goes_wholly_to_int8_and_still_detects(calibrate, tmp_path, capsys):
    model = calibrate()
    assert int8_layers(model) == ["layer0", "layer1", "layer2", "layer3"]
    record = Calibration.of(model)
    assert (record.calibration_images, record.judging_images, record.judged_by) == (32, 16, "estimate")
    printed = capsys.readouterr()
    assert "Estimated mAP loss 0.0" in printed.out
    assert "Measuring each layer...\n" in printed.err
    assert "\r" not in printed.err, "a progress bar is in the redirected log"
    picture, boxes = blob_scene(999)
    with Detector(tmp_path / "m.int8.onnx") as detect:
        found = detect(picture)
    assert set(zip(map(tuple, found.boxes.tolist()), found.labels, strict=True)) == set(boxes)


def test_only_the_layer_that_does_the_harm_stays_in_float(calibrate):
    model = calibrate(fragile=[2])
    assert int8_layers(model) == ["layer0", "layer1", "layer3"]
    record = Calibration.of(model)
    assert record.int8_share == pytest.approx((96 + 2048) / (96 + 3072), abs=0.001)
    assert max(record.layers, key=lambda layer: layer.harm or 0).names == ["layer2"]
    assert record.loss <= 0.3


def test_a_budget_that_needs_too_much_float_fails_and_says_what_to_try(calibrate, tmp_path):
    message = calibrate("--trt-cache", tmp_path / "m.cache", fragile=[1, 2])
    assert "cannot be met with 50% of the multiply-adds in INT8" in message
    assert "--min-int8-share" in message
    assert not (tmp_path / "m.cache").exists()
    assert int8_layers(calibrate("--min-int8-share", 0.3, fragile=[1, 2])) == ["layer0", "layer3"]


def test_a_channel_that_dwarfs_the_others_needs_float_only_without_equalising(calibrate):
    model = deep_blob_detector()
    (layer,) = (node for node in model.graph.node if node.name == "layer1")
    (bias,) = (tensor for tensor in model.graph.initializer if tensor.name == layer.input[2])
    bias.CopyFrom(onnx.numpy_helper.from_array(np.eye(32, dtype=np.float32)[3] * 300, bias.name))
    assert len(int8_layers(calibrate(model=model))) == 4
    assert int8_layers(calibrate("--no-equalise", model=model)) == ["layer0", "layer1", "layer3"]


def test_no_budget_quantises_everything_and_claims_nothing(calibrate, capsys):
    model = calibrate("--max-loss", "inf", fragile=[2])
    assert len(int8_layers(model)) == 4
    assert Calibration.of(model).loss is None
    assert "not measured" in capsys.readouterr().out


@pytest.mark.parametrize("labelled", [False, True])
def test_other_images_can_judge(calibrate, tmp_path, labelled):
    labels = tmp_path / "val.json"
    labels.write_text(json.dumps(write_scenes(tmp_path / "val", range(100, 140))))
    model = calibrate("--val", tmp_path / "val", *["--labels", labels] * labelled, fragile=[3])
    record = Calibration.of(model)
    assert (record.calibration_images, record.judging_images + record.held_back.choosing_images) == (48, 40)
    assert 15 <= record.judging_images <= 25
    assert record.judged_by == ("labels" if labelled else "estimate")
    assert int8_layers(model) == ["layer0", "layer1", "layer2"]


def test_the_judging_images_may_not_be_the_calibration_images(calibrate, scenes):
    assert "in both --images and --val" in calibrate("--val", scenes)


def test_copies_of_the_judging_images_are_left_out_of_calibration(calibrate, tmp_path):
    write_scenes(tmp_path / "val", range(45, 90))
    assert Calibration.of(calibrate("--val", tmp_path / "val")).calibration_images == 45
    (tmp_path / "m.int8.onnx").unlink()
    write_scenes(tmp_path / "copies", range(48))
    assert "are copies of validation images" in calibrate("--val", tmp_path / "copies")


def test_a_video_calibrates(calibrate, tmp_path):
    with av.open(tmp_path / "clip.mp4", "w") as video:
        stream = video.add_stream("libx264", 30, width=128, height=64, options={"crf": "8"})
        for index in range(150):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(blob_scene(index // 3)[0], "bgr24")))
        video.mux(stream.encode())
    record = Calibration.of(calibrate(images=tmp_path / "clip.mp4"))
    assert record.calibration_images + record.judging_images == 50


def test_more_unlabelled_images_are_asked_for_with_the_option_that_reads_them():
    held_back = HeldBack(150, 0.1, 0.3, "not proven", 1200)
    record = Calibration("mse", 300, 150, "estimate", 0.25, 0, [], held_back=held_back)
    assert record.summary().endswith("1,200 validation images would, with --max-images 1200.")


def test_the_same_input_gives_the_same_file(calibrate):
    assert calibrate() == calibrate()


def test_a_handful_of_images_is_refused(calibrate, tmp_path):
    write_scenes(tmp_path / "few", range(5))
    assert "too few images: 5" in calibrate(images=tmp_path / "few")


def test_images_with_nothing_to_detect_are_refused(calibrate, tmp_path):
    for seed in range(40):
        cv2.imwrite(str(tmp_path / f"{seed}.png"), blob_scene(seed)[0].max(axis=2))
    assert "detects nothing" in calibrate(images=tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--max-loss", "0"], "above 0"),
        (["--max-loss", "nan"], "above 0"),
        (["--min-int8-share", "85"], "from 0 to 1"),
        (["--min-int8-share", "1"], "of this model's multiply-adds can run in INT8"),
        (["--max-images", "3"], "from 32"),
        (["--labels", "a.json"], "needs --val"),
    ],
)
def test_bad_options_are_refused(calibrate, options, message):
    assert message in calibrate(*options)


def test_only_fp32_models_are_taken(calibrate, tmp_path):
    assert "is FP16" in calibrate(model=to_half(deep_blob_detector()))
    quantised = calibrate()
    (tmp_path / "m.int8.onnx").unlink()
    assert "quantised already" in calibrate(model=quantised)


def test_no_output_replaces_an_input_or_the_other_output(calibrate, tmp_path, scenes):
    assert "also an input" in calibrate("--trt-cache", tmp_path / "m.onnx")
    assert "also an input" in calibrate("--trt-cache", scenes / "0.png")
    assert "two outputs" in calibrate("--trt-cache", tmp_path / "m.int8.onnx")


def test_the_tensorrt_cache_has_the_models_scales_and_leaves_float_layers_out(calibrate, tmp_path):
    result = QuantisedGraph(calibrate("--trt-cache", tmp_path / "m.cache", fragile=[2]))
    header, *lines = (tmp_path / "m.cache").read_text().splitlines()
    assert header == "TRT-100300-EntropyCalibration2"
    cache = {
        name: struct.unpack(">f", bytes.fromhex(code))[0] for name, code in (x.rsplit(": ", 1) for x in lines)
    }
    source = {node.name: node for node in onnx.load(tmp_path / "m.onnx").graph.node}
    for node in result.int8_convolutions():
        assert cache[source[node.name].input[0]] == result.arrives_at(node.input[0])
        assert cache[node.output[0]] > 0
    assert cache.keys().isdisjoint([source["layer2"].output[0], "box", "score"])


@pytest.mark.parametrize(
    ("source", "least_share"),
    [
        (("yolov8n.pt", "--size", "160"), 0.97),
        (("retinanet_r18.pth", "--stock", "--size", "128", "--names", "background,person,car,chair"), 0.95),
        (("yolo26n.pt", "--size", "128"), 0.9),
    ],
    ids=["yolov8n", "retinanet", "yolo26n"],
)
def test_real_models_have_no_conversions_and_build_in_both_forms(
    exported, shared, tmp_path, source, least_share
):
    output = tmp_path / "m.int8.onnx"
    words = [exported(*source), "--images", shared / "coco/calibration", "-o", output]
    assert main(["calibrate", *map(str, words), "--max-loss", "inf", "--max-images", "32"]) == 0
    model = onnx.load(output)
    assert Calibration.of(model).int8_share > least_share
    assert QuantisedGraph(model).conversions() == []
    for precision in ("fp32", "fp16"):
        assert build_with_rtx(output, precision)


def test_yolov8n_meets_the_budget_on_real_images(exported, shared, tmp_path):
    source, output = exported("yolov8n.pt", "--size", "160"), tmp_path / "m.int8.onnx"
    words = [source, "--images", shared / "coco/calibration", "-o", output, "--max-images", "72"]
    assert main(["calibrate", *map(str, words)]) == 0
    model = onnx.load(output)
    assert QuantisedGraph(model).conversions() == []
    assert Calibration.of(model).int8_share > 0.9
    assert Calibration.of(model).loss <= 0.3
    for image in sorted((shared / "coco/val").iterdir())[:60]:
        (tmp_path / image.name).symlink_to(image)
    assert main(["eval", str(source), str(output), "--images", str(tmp_path)]) == 0


def test_labels_that_the_float_model_fails_cannot_judge(calibrate, tmp_path):
    coco = write_scenes(tmp_path / "val", range(100, 140))
    for category, name in zip(coco["categories"], ("green", "red", "blue"), strict=True):
        category["name"] = name
    (labels := tmp_path / "val.json").write_text(json.dumps(coco))
    assert "The FP32 model scores only 0.00 mAP" in calibrate("--val", tmp_path / "val", "--labels", labels)
