"""The OpenVINO back end: real integers, the probe, the cache, and silence on the network."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from foveal import Detector, FovealError, Frame
from foveal.camera import CameraLoop
from foveal.cli import main
from foveal.cpu.boxes import count_matches
from foveal.networks.onnx_runtime import open_session
from foveal.pictures.conversion import to_bgr
from foveal.sources import open_source
from foveal.spec.fitting import blank_inputs, fit, fit_into
from foveal.spec.onnx_files import load_model
from foveal.spec.probe import probe_picture
from support.blobs import blob_frame
from support.cameras import H264, moving_blob, write_clip
from support.heads import plain_input

pytestmark = [pytest.mark.desktop, pytest.mark.xdist_group("openvino")]
ON_INTEGERS = "OpenVINO INT8 on the CPU"
SIMULATED = "ONNX Runtime on the CPU, INT8 simulated"
WITH_A_BAD_LOWERING = """
import collections, math, sys
from foveal.cli import main
from foveal.networks.openvino import compiling, lowering
if sys.argv[1] == "signed":
    lowering.lower = lambda model, *_, **__: model
else:
    lowering.least_values = lambda *_: collections.defaultdict(lambda: -math.inf)
    compiling._has_vnni = lambda: True
for backend in ("openvino", "auto"):
    print(main(["run", *sys.argv[2:], "--backend", backend, "--json", "/dev/null"]))
"""
WATCHING_THE_NETWORK = """
import os, sys, threading
def refuse(event, arguments):
    if event.startswith(("socket.", "urllib.", "os.fork", "subprocess.")) and event != "socket.gethostname":
        print(event, arguments, flush=True)
        os._exit(1)
sys.addaudithook(refuse)
import numpy, foveal
detect = foveal.Detector(sys.argv[1])
detect(numpy.zeros((9, 9), "u1"))
print(detect.description, [name for name in sys.modules if name.startswith("openvino_telemetry")])
print(sorted({"onnx", "onnxruntime"} & set(sys.modules)))
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FOVEAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("foveal.networks.backends.has_gpu", lambda: False)


@pytest.fixture(scope="module")
def fp32(exported):
    return exported("yolov8n.pt", "--size", "320")


@pytest.fixture(scope="module")
def int8(fp32, shared, tmp_path_factory):
    path, images = tmp_path_factory.mktemp("int8") / "m.int8.onnx", shared / "coco" / "calibration"
    options = ["--images", images, "--max-images", 32, "--max-loss", "inf", "-o", path]
    assert main(list(map(str, ["calibrate", fp32, *options]))) == 0
    return path


@pytest.fixture(scope="module")
def photographs(shared):
    return sorted((shared / "coco" / "val").iterdir())[:24]


def python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    inherited = {name: value for name, value in os.environ.items() if name != "CI" and "XDG_" not in name}
    hide_gpu = {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        command, env=inherited | hide_gpu | environment, capture_output=True, text=True, timeout=120
    )


def agreement(detector, reference, paths):
    """The share of the reference's confident boxes that the detector finds too."""
    frames = [cv2.imread(str(path)) for path in paths]
    found, expected = detector.batch(frames), reference.batch(frames, confidence=0.5)
    matched = sum(count_matches(*pair, pixels=20, score=0.2) for pair in zip(expected, found, strict=True))
    return matched / max(sum(map(len, expected)), 30)


def test_auto_takes_it_for_int8_alone(fp32, int8, photographs):
    exact, integers, rounded = Detector(fp32), Detector(int8), Detector(fp32, backend="openvino")
    assert (exact.description, integers.description) == ("ONNX Runtime on the CPU", ON_INTEGERS)
    assert Detector(int8, backend="cpu").description == SIMULATED
    assert rounded.description in ("OpenVINO BF16 on the CPU", "OpenVINO FP32 on the CPU")
    assert min(agreement(detector, exact, photographs) for detector in (integers, rounded)) > 0.9


def test_the_convolutions_run_on_integers(int8):
    from foveal.networks.openvino.compiling import cached_network

    layers = [node.get_rt_info() for node in cached_network(int8)._model.get_runtime_model().get_ops()]
    kinds = [each["runtimePrecision"].astype(str) for each in layers if each["layerType"] == "Convolution"]
    assert kinds.count("u8") > 0.8 * len(kinds) > 50


def test_without_openvino_int8_is_simulated_and_says_so(int8, monkeypatch, caplog):
    monkeypatch.setattr("foveal.networks.backends.find_spec", lambda _: None)
    assert Detector(int8).description == SIMULATED
    assert "the openvino extra" in caplog.text
    with pytest.raises(FovealError, match="the openvino extra"):
        Detector(int8, backend="openvino")


@pytest.mark.parametrize(("fault", "instructions"), [("signed", ""), ("zero point 128", "AVX2")])
def test_a_bad_lowering_is_refused_by_name_and_passed_over_by_auto(
    int8, photographs, tmp_path, fault, instructions
):
    limit = {"ONEDNN_MAX_CPU_ISA": instructions} if instructions else {}
    run = python(WITH_A_BAD_LOWERING, fault, int8, "--source", photographs[0], **limit)
    assert run.stdout.split() == ["1", "0"], run.stderr
    assert run.stderr.count(f"{ON_INTEGERS} disagrees with the ONNX file") == 2
    assert f"Running on {SIMULATED}" in run.stderr
    assert not list(tmp_path.rglob("*.openvino"))


def test_avx2_has_a_cache_entry_of_its_own_and_passes(int8, tmp_path):
    Detector(int8)
    run = python(WATCHING_THE_NETWORK, int8, ONEDNN_MAX_CPU_ISA="AVX2")
    assert run.stdout.startswith(ON_INTEGERS), run.stderr
    assert len(list(tmp_path.rglob("*.openvino"))) == 2


def test_no_connection_is_tried_and_a_warm_start_reads_no_graph(int8, tmp_path):
    (home := tmp_path / "home").mkdir()
    cold, warm = (python(WATCHING_THE_NETWORK, int8, HOME=str(home)).stdout for _ in range(2))
    assert (cold, warm) == (f"{ON_INTEGERS} []\n['onnx']\n", f"{ON_INTEGERS} []\n[]\n")
    assert not list(home.iterdir())


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty"])
def test_a_damaged_cache_entry_is_made_again(blob_model, tmp_path, damage):
    Detector(blob_model, backend="openvino")
    (entry,) = tmp_path.rglob("*.openvino")
    whole = entry.read_bytes()
    flipped = whole[:-3000] + bytes([whole[-3000] ^ 64]) + whole[-2999:]
    entry.write_bytes({"cut": whole[:-9], "flipped": flipped, "empty": b""}[damage])
    found = Detector(blob_model, backend="openvino")(blob_frame({(2, 1): "green"}))
    assert (found.labels, found.boxes.tolist()) == (["green"], [[32, 16, 48, 32]])
    assert len(entry.read_bytes()) > len(whole) - 9
    assert entry.read_bytes() != flipped


def test_batches_and_streams_keep_their_order(blob_model):
    frames = [blob_frame({(column % 8, 1): "blue"}, 1 + column % 2) for column in range(11)]
    with Detector(blob_model, backend="openvino") as detect:
        found = [each for batch in detect.stream([frames[:5], frames[5:]]) for each in batch]
    assert [each.boxes[0, 0] for each in found] == [n % 8 * 16 * (1 + n % 2) for n in range(11)]
    assert {label for each in found for label in each.labels} == {"blue"}


def test_a_video_is_converted_to_bgr_only_for_those_who_look(blob_model, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", moving_blob(8, scale=4))
    with Detector(blob_model, backend="openvino") as detect, CameraLoop(detect, [clip]) as loop:
        results = list(loop)
    assert [result.detections.boxes[0, 0] for result in results] == [64 * column for column in range(8)]
    assert not any(result.capture.frame.is_converted for result in results)
    copy = pickle.loads(pickle.dumps(results[0].capture.frame))
    assert to_bgr(copy)[96, 32] == pytest.approx((0, 0, 255), abs=4)
    to_bgr(masked := results[1].capture.frame)[:] = 0
    assert not len(Detector(blob_model, backend="openvino")(masked))


def test_a_forked_child_falls_back_rather_than_hang(int8):
    script = """
import os, sys, foveal
foveal.Detector(sys.argv[1]).close()
if not (child := os.fork()):
    print(foveal.Detector(sys.argv[1]).description, flush=True)
    os._exit(0)
os.waitpid(child, 0)
"""
    run = python(script, int8)
    assert (run.stdout, "spawn method" in run.stderr) == (f"{SIMULATED}\n", True)


@pytest.mark.parametrize("channels", ["rgb", "bgr"])
@pytest.mark.parametrize("size", [(192, 108), (100, 333), (20, 9)])
def test_pixels_are_the_floats_before_normalising(channels, size):
    target, frame = plain_input(channels=channels, pad=(1, 2, 3)), Frame(probe_picture(*size))
    (pixels,) = blank_inputs(1, target, as_pixels=True)
    fit_into(pixels, frame, target)
    assert np.array_equal(pixels.transpose(2, 0, 1), fit(frame, target)[0])


@pytest.mark.parametrize(("matrix", "levels"), [("bt709", "tv"), ("bt470bg", "pc")])
def test_shrinking_before_converting_keeps_the_colours(tmp_path, matrix, levels):
    tags = ("-vf", f"scale=out_color_matrix={matrix}:out_range={levels}")
    picture = cv2.GaussianBlur(probe_picture(384, 192), None, 4)
    clip = write_clip(
        tmp_path / "a.mp4", [picture], *tags, "-colorspace", matrix, "-color_range", levels, *H264
    )
    target = plain_input(128, 64)
    quick, plain = blank_inputs(2, target, as_pixels=True)
    with open_source(clip) as source:
        frame = next(iter(source)).frame
    fit_into(quick, frame, target)
    fit_into(plain, Frame(picture), target)
    assert np.abs(quick.astype(int) - plain).mean() < 3  # The wrong matrix gives over 4.


def test_zero_points_are_small_and_hold_the_least_values(int8):
    from foveal.networks.openvino.lowering import least_values, lower

    model, spec = load_model(int8)
    images = {spec.input_name: fit(Frame(probe_picture(320, 320)), spec.input)[0][None]}
    least = least_values(model.graph, spec.input)
    watched = onnx.ModelProto.FromString(model.SerializeToString())
    bounded = [name for name, bound in least.items() if np.isfinite(bound) and name.endswith("_output_0")]
    watched.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, bounded))
    values = open_session(watched.SerializeToString()).run(bounded, images)
    assert len(bounded) > 100
    assert all(tensor.min() > least[name] - 0.2 for name, tensor in zip(bounded, values, strict=True))

    graph = lower(model, spec.input, has_vnni=True).graph
    points = [numpy_helper.to_array(each) for each in graph.initializer if each.name.startswith("zero point")]
    assert 0 == min(points) < np.median(points) < 32  # Only a shifted tensor needs a large one.
    assert "Slice" not in {node.op_type for node in graph.node}


def test_shifted_channels_get_their_own_zero_points_and_stay_in_integers_without_vnni():
    from foveal.networks.openvino.lowering import lower

    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        shifted (float[1, 3, 4, 4] x) => (float[1, 3, 4, 4] y)
        <float scale = {0.5}, int8 zero = {0}, float[3, 1, 1] shifts = {0, -32, -60}> {
            positive = Relu(x)
            lowered = Add(positive, shifts)
            q = QuantizeLinear(lowered, scale, zero)
            y = DequantizeLinear(q, scale, zero)
        }""")
    images = {"x": np.random.default_rng(0).uniform(-9, 63, (1, 3, 4, 4)).astype(np.float32)}
    expected = open_session(model.SerializeToString()).run(None, images)
    graph = lower(model, plain_input(4, 4), has_vnni=False).graph
    (name,) = (node.input[2] for node in graph.node if node.op_type == "QuantizeLinear")
    assert [numpy_helper.to_array(each).tolist() for each in graph.initializer if each.name == name] == [
        [0, 64, 120]
    ]
    np.testing.assert_array_equal(open_session(model.SerializeToString()).run(None, images), expected)


def test_splitting_convolutions_changes_no_value(fp32):
    from foveal.networks.openvino.slices import SplitSlicedConvolutions

    model, spec = load_model(fp32)
    images = {spec.input_name: fit(Frame(probe_picture(320, 320)), spec.input)[0][None]}
    expected = open_session(Path(fp32)).run(None, images)
    SplitSlicedConvolutions(model.graph).apply()
    assert not {"Slice", "Split"} & {node.op_type for node in model.graph.node}
    for found, wanted in zip(
        open_session(model.SerializeToString()).run(None, images), expected, strict=True
    ):
        np.testing.assert_allclose(found, wanted, atol=1e-3)


@pytest.mark.parametrize(("pads", "groups"), [([1, 1, 1, 1], 1), ([0, 2, 1, 0], 4)])
def test_padding_with_the_zero_point_changes_no_value(pads, groups):
    from foveal.networks.openvino.padding import PadWithZeroPoints

    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        padded (float[1, 4, 5, 6] x) => (float[1, 4, H, W] y)
        <float scale = {{0.02}}, uint8 point = {{14}}> {{
            q = QuantizeLinear(x, scale, point)
            dq = DequantizeLinear(q, scale, point)
            wq = QuantizeLinear<axis = 0>(w, scales, points)
            wdq = DequantizeLinear<axis = 0>(wq, scales, points)
            y = Conv<pads = {pads}, group = {groups}>(dq, wdq, bias)
        }}""")
    random = np.random.default_rng(0).standard_normal
    constants = {"w": random((4, 4 // groups, 3, 3), "f4"), "bias": random(4, "f4")}
    constants |= {"scales": np.float32([0.01, 0.1, 0.3, 0.5]), "points": np.zeros(4, "i1")}
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    images = {"x": random((1, 4, 5, 6), "f4")}
    expected = open_session(model.SerializeToString()).run(None, images)
    PadWithZeroPoints(model.graph).apply()
    assert "Pad" in {node.op_type for node in model.graph.node}
    np.testing.assert_allclose(open_session(model.SerializeToString()).run(None, images), expected, atol=1e-4)
