"""Real servers. The waits are generous; test_live_bounds.py holds the same cases to the clock."""

import signal
import sys
import threading
from contextlib import ExitStack

import pytest

from foveal import FovealError
from foveal.camera import Camera
from foveal.pictures.conversion import to_bgr
from foveal.sources import SourceOptions, open_source
from foveal.sources.base import LoginError
from support.blobs import blob_frame
from support.cameras import H264, more_arrive, moving_blob, running, write_clip
from support.servers import (
    HOST,
    Program,
    Publisher,
    RtspServer,
    free_port,
    is_listening,
    silent_server,
    wait_until,
)


def test_results_resume_when_a_killed_server_comes_back(detector, clip):
    with (
        RtspServer() as server,
        Publisher(clip, server.url("a")) as publisher,
        running(detector, [Camera(server.url("a"), "a")]) as (loop, results),
    ):
        [status] = loop.state.cameras
        more_arrive(results["a"])
        server.kill()
        publisher.kill()
        wait_until(lambda: status.state == "reconnecting")
        server.start()
        publisher.start()
        more_arrive(results["a"])
        assert (status.state, status.error, status.reconnects) == ("running", "", 1)
    numbers = [result.capture.index for result in results["a"]]
    assert numbers == sorted(set(numbers))
    assert all(result.detections.labels == ["red"] for result in results["a"])


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_a_silent_server_times_out(scheme):
    with silent_server() as server, pytest.raises(FovealError, match=r"timed out: no frame for 0\.3 s"):
        open_source(f"{scheme}://{HOST}:{server.getsockname()[1]}/a", SourceOptions(timeout=0.3))


def test_a_frozen_camera_is_a_stall_and_a_still_scene_is_not(detector, tmp_path):
    still = write_clip(tmp_path / "still.mp4", [blob_frame({(1, 1): "red"})] * 30)
    with (
        RtspServer() as server,
        Publisher(still, server.url("a")) as publisher,
        running(detector, [Camera(server.url("a"), "a", timeout=3)]) as (loop, results),
    ):
        [status] = loop.state.cameras
        more_arrive(results["a"])
        wait_until(lambda: results["a"][-1].capture.time - results["a"][0].capture.time > 3.5)
        assert status.reconnects == 0
        publisher.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: "timed out" in status.error)
        publisher.process.send_signal(signal.SIGCONT)
        more_arrive(results["a"])


def test_four_cameras_of_which_one_is_down_and_one_is_lost(detector, tmp_path):
    plans = {
        "big": ("red", 3, 10),
        "small": ("green", 1, 30),
        "late": ("blue", 2, 15),
        "lost": ("blue", 1, 20),
    }
    with RtspServer() as server, ExitStack() as stack:
        publishers = {}
        for name, (colour, scale, fps) in plans.items():
            clip = write_clip(tmp_path / f"{name}.mp4", [blob_frame({(2, 1): colour}, scale)] * 20, fps=fps)
            publishers[name] = Publisher(clip, server.url(name))
            if name != "late":
                stack.enter_context(publishers[name])
        cameras = [Camera(server.url(name), name) for name in plans]
        loop, results = stack.enter_context(running(detector, cameras))
        for name in ("big", "small", "lost"):
            more_arrive(results[name])
        publishers["lost"].kill()
        wait_until(lambda: [camera.state for camera in loop.state.cameras[2:]] == ["reconnecting"] * 2)
        stack.enter_context(publishers["late"])
        for name in ("big", "small", "late"):
            more_arrive(results[name])
        assert [camera.reconnects for camera in loop.state.cameras] == [0, 0, 0, 1]
    for name, (colour, scale, _) in plans.items():
        seen = {(r.capture.source, r.capture.frame.width, *r.detections.labels) for r in results[name]}
        assert seen == {(name, 128 * scale, colour)}


def test_http_mjpeg(detector, tmp_path):
    clip = write_clip(tmp_path / "a.avi", [blob_frame({(3, 2): "green"})] * 10, "-c:v", "mjpeg", fps=10)
    url = f"http://{HOST}:{free_port()}/video"
    with Publisher(clip, url), running(detector, [url]) as (loop, results):
        more_arrive(results[url])
    assert results[url][-1].detections.boxes.tolist() == [[48, 32, 64, 48]]
    assert "mjpeg" in loop.state.cameras[0].description


def test_a_login_works_and_a_wrong_one_is_named_without_the_password(detector, clip, monkeypatch):
    monkeypatch.setenv("PASSWORD", "hun@ter#2+")
    with RtspServer(login=("viewer", "hun@ter#2+")) as server, Publisher(clip, server.url("a")):
        with running(detector, [server.url("a", "viewer:${PASSWORD}@")]) as (_, results):
            more_arrive(results[server.url("a")])
        with pytest.raises(LoginError) as raised:
            open_source(server.url("a", "viewer:wrong-secret@"))
    assert str(raised.value) == f"{server.url('a')} refused the login. Check the user name and password."


@pytest.mark.usefixtures("as_jetson")
def test_the_jetson_route_takes_rtsp(clip):
    with RtspServer() as server, Publisher(clip, server.url("a")):
        server.wait_for(lambda: "is publishing" in server.log, "the stream began")
        with open_source(server.url("a"), SourceOptions(gpu=0, timeout=60)) as source:
            frames = [to_bgr(capture.frame) for capture, _ in zip(source, range(8), strict=False)]
    assert source.description.endswith("by openh264dec")
    assert len({frame[24, 8::16, 2].argmax() for frame in frames}) > 1


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_recording_on_a_web_server_ends_the_run(run, name):
    class FileServer(Program):
        def start(self):
            write_clip(self.folder / name, moving_blob(5), *H264, "-movflags", "faststart", fps=2)
            self.launch(sys.executable, "-m", "http.server", "--bind", HOST, port)
            self.wait_for(lambda: is_listening(port), "it listened")

    port = free_port()
    with FileServer():
        status, _, log = run("--source", f"http://{HOST}:{port}/{name}", "--max-frames", 1)
    assert (status, "is a recording, not a camera" in log) == (1, True)


def test_a_closed_stream_leaves_no_thread_inside_ffmpeg(clip, monkeypatch):
    """Such a thread can crash the process as it exits."""
    monkeypatch.setattr("foveal.sources.streams._CLOSING_PATIENCE", 20)
    before = set(threading.enumerate())
    with RtspServer() as server, Publisher(clip, server.url("a")):
        server.wait_for(lambda: "is publishing" in server.log, "the stream began")
        with open_source(server.url("a")) as source:
            next(iter(source))
            [receiver] = (each for each in set(threading.enumerate()) - before if "receive" in each.name)
        assert not receiver.is_alive()
