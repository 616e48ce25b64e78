from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal import FovealError
from foveal.sources.address import Address
from foveal.sources.kinds import is_live, kind_of


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("rtsp://admin:hunter2@cam:554/main", "rtsp://cam:554/main"),
        ("rtsp://admin:a@hunter2/#?@cam/main", "rtsp://cam/main"),
        ("rtsp://admin:12/hunter2@cam/main", "rtsp://cam/main"),
        ("admin:hunter2@cam/main", "cam/main"),
        ("admin:a hunter2@cam/main", "cam/main"),
        ("rtsp//admin:hunter2@cam/main", "cam/main"),
        ("--sorce admin:hunter2@cam/main", "--sorce cam/main"),
        ("rtsp:/admin:hunter2@cam/main", "cam/main"),
        ("http://cam/video.cgi?user=a&pwd=hunter2&rate=5", "http://cam/video.cgi?user=a&pwd=***&rate=5"),
        ("rtsp://cam/user=a_password=hunter2_channel=1", "rtsp://cam/user=a_password=***"),
        ('rtspsrc user-pw="a hunter2" ! decodebin', "rtspsrc user-pw=*** ! decodebin"),
        ("rtspsrc location=rtsp://a:hunter2@cam/1 ! decodebin", "rtspsrc location=rtsp://cam/1 ! decodebin"),
        ("rtsp://cam/${KEY}", "rtsp://cam/${KEY}"),
    ],
)
def test_secrets_are_never_shown(monkeypatch, typed, shown):
    monkeypatch.setenv("KEY", "hunter2")
    address = Address(typed)
    assert address.shown == repr(address) == shown
    assert "hunter2" not in address.scrub(f"could not open {address.text}")


@given(st.text(st.characters(min_codepoint=32, codec="utf-8"), min_size=1))
def test_any_password_from_the_environment_arrives_intact(password):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SECRET", password)
        parts = urlsplit(Address("rtsp://admin:${SECRET}@cam:554/main").text)
    assert (unquote(parts.password), parts.hostname, parts.path) == (password, "cam", "/main")


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("rtsp://admin:p@ss/w#rd@cam/main", "rtsp://admin:p%40ss%2Fw%23rd@cam/main"),
        ("rtsp://admin:p%40ss@cam/main", "rtsp://admin:p%40ss@cam/main"),
        (" RTSP://cam:554/room@2 ", "rtsp://cam:554/room@2"),
        ("rtsp://admin:pass@cam/room%402", "rtsp://admin:pass@cam/room%402"),
    ],
)
def test_a_typed_password_is_escaped_once(typed, url):
    assert Address(typed).text == url


def test_a_missing_variable_is_named():
    with pytest.raises(FovealError, match="FOVEAL_NOT_SET is not set"):
        Address("rtsp://a:${FOVEAL_NOT_SET}@cam/")


@pytest.mark.parametrize(
    ("typed", "kind", "live"),
    [
        ("0", "usb", True),
        ("/dev/v4l/by-id/unplugged", "usb", True),
        ("csi://1", "csi", True),
        ("https://cam/video", "stream", True),
        ("v4l2src ! jpegdec", "pipeline", True),
        ("videotestsrc", "pipeline", True),
        ("filesrc location=a.mp4 ! decodebin", "pipeline", False),
    ],
)
def test_kinds(typed, kind, live):
    assert (kind_of(Address(typed)), is_live(Address(typed))) == (kind, live)


@pytest.mark.parametrize(
    "typed", ["", "missing.mp4", "wow!.mp4", "my film!.mp4", "csi://x", "rtps://cam/main"]
)
def test_anything_else_is_refused(typed):
    with pytest.raises(FovealError, match="does not exist"):
        kind_of(Address(typed))


def test_a_phone_photo_is_not_taken_for_a_video(tmp_path):
    (path := tmp_path / "IMG_1.HEIC").touch()
    with pytest.raises(FovealError, match="Convert it to JPEG"):
        kind_of(Address(str(path)))


def test_a_password_in_a_query_arrives_intact(monkeypatch):
    monkeypatch.setenv("SECRET", password := "a&b#c+d e%41=")
    address = Address("http://cam/video.cgi?pwd=${SECRET}&rate=5")
    assert parse_qs(urlsplit(address.text).query) == {"pwd": [password], "rate": ["5"]}
    assert address.shown == "http://cam/video.cgi?pwd=***&rate=5"
