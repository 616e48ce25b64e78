import signal

import numpy as np
import psutil
import pytest

from foveal import FovealError
from foveal.cpu.preprocess import to_bgr
from foveal.sources import SourceOptions, jetson, open_source
from support.cameras import live_pipeline
from support.servers import require

COLOUR = (40, 180, 200)
SOLID = "videotestsrc num-buffers=2 pattern=solid-color foreground-color=0xffc8b428"


@pytest.fixture(autouse=True)
def gstreamer():
    require("gst-launch-1.0")


def children():
    return [child for child in psutil.Process().children() if child.name() == "gst-launch-1.0"]


@pytest.mark.parametrize(
    ("caps", "format"),
    [
        ("format=NV12,colorimetry=bt709", "nv12"),
        ("format=NV12,colorimetry=bt601", "nv12"),
        ("format=NV12,colorimetry=1:3:5:1", "nv12"),
        ("format=I420,colorimetry=bt709", "nv12"),
        ("format=BGRx", "bgrx"),
        ("format=RGB", "rgb"),
    ],
)
def test_formats_colours_and_odd_sizes(caps, format):
    pipeline = f"{SOLID} ! video/x-raw,format=BGRA,width=65,height=33 ! videoconvert ! video/x-raw,{caps}"
    with open_source(pipeline) as source:
        captures = list(source)
    assert not source.live
    assert [capture.time for capture in captures] == pytest.approx([0, 1 / 30])
    assert captures[1].frame.format == format
    picture = to_bgr(captures[1].frame)
    assert picture.shape == (33, 65, 3)
    assert np.abs(picture.astype(int) - COLOUR).max() <= 4


def test_a_pipeline_written_for_opencv():
    text = f"{SOLID} ! video/x-raw, width=(int)64, height=(int)48 ! videoconvert ! appsink drop=true"
    with open_source(text) as source:
        assert [capture.frame.width for capture in source] == [64, 64]


def test_a_size_change_in_mid_stream():
    parts = " ".join(f"{SOLID} ! video/x-raw,width={width},height=32 ! join." for width in (64, 96))
    with open_source(f"{parts} concat name=join") as source:
        assert [capture.frame.width for capture in source] == [64, 64, 96, 96]


def test_an_error_is_passed_on_without_the_secret(monkeypatch):
    monkeypatch.setenv("PRIVATE", "hunter2")
    with (
        pytest.raises(FovealError, match="no element") as raised,
        open_source("videotestsrc ! ${PRIVATE}") as source,
    ):
        list(source)
    assert "hunter2" not in str(raised.value)


def test_a_stuck_pipeline_times_out_and_is_killed():
    with open_source(live_pipeline(), SourceOptions(timeout=0.3)) as source:
        [child] = children()
        child.send_signal(signal.SIGSTOP)
        with pytest.raises(FovealError, match="timed out"):
            list(source)
    assert source.live
    assert not children()


def test_csi_asks_for_nv12_in_the_chosen_mode():
    assert jetson.csi_pipeline(1, SourceOptions(size=(1920, 1080), fps=60)) == (
        "nvarguscamerasrc sensor-id=1 ! video/x-raw(memory:NVMM),format=NV12,width=1920,height=1080,"
        "framerate=60/1 ! nvvidconv ! video/x-raw,format=NV12"
    )


def test_csi_without_a_jetson_says_what_it_needs(monkeypatch):
    monkeypatch.setattr(jetson, "CAMERA", "nosuchsrc")
    with pytest.raises(FovealError, match="needs a Jetson"):
        open_source("csi://0")


@pytest.mark.parametrize("field", ["${VALUE}", '"${VALUE}"'])
@pytest.mark.parametrize("value", ["a b", "it's", 'a"b c', "a\\b", "a ! b;c"])
def test_any_value_from_the_environment_reaches_its_property(tmp_path, monkeypatch, field, value):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VALUE", value)
    (tmp_path / value).write_bytes(bytes(64))
    with open_source(f"filesrc location={field} ! rawvideoparse width=8 height=8 format=gray8") as source:
        assert [capture.frame.width for capture in source] == [8]
