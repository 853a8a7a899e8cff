import functools
import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from video_support import from_the_start, moving, video

import ginfeed
from ginfeed.registry.codecs import video_files

av = pytest.importorskip("av", reason="needs PyAV: pip install 'ginfeed[video]'")

COUNT = 30
FRAMES = moving(COUNT)
B_FRAMES = {"x264-params": "b-adapt=0:scenecut=0"}


def miscounting_avi():
    data = bytearray(video(FRAMES, "avi", "mpeg4"))
    struct.pack_into("<I", data, data.index(b"avih") + 24, 99)
    struct.pack_into("<I", data, data.index(b"strh") + 40, 99)
    return bytes(data)


def remuxed(data, form, keeps=lambda number: True, shift=0):
    """As `ffmpeg -c copy` cuts a video. MP4 hides what comes before time 0 with an edit list."""
    with av.open(io.BytesIO(data)) as source, av.open(file := io.BytesIO(), "w", form) as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(source.demux(video=0)):
            if packet.size and keeps(number):
                ticks = int(shift / 25 / packet.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts - ticks, packet.dts - ticks, stream
                output.mux(packet)
    return file.getvalue()


VIDEOS = {
    "B-frames": lambda: video(FRAMES, **B_FRAMES),
    "open groups": lambda: video(FRAMES, **{"x264-params": "b-adapt=0:scenecut=0:open-gop=1"}),
    "intra refresh": lambda: video(FRAMES, bf="0", **{"x264-params": "intra-refresh=1"}),
    "variable rate": lambda: video(FRAMES, "matroska", times=np.cumsum(np.arange(COUNT) % 7 + 1).tolist(), **B_FRAMES),
    "fragments": lambda: video(FRAMES, container={"movflags": "frag_keyframe+empty_moov"}, **B_FRAMES),
    "edit list": lambda: remuxed(video(FRAMES, **B_FRAMES), "mp4", shift=4),
    "no key frame first": lambda: remuxed(video(FRAMES, bf="0"), "mp4", lambda number: number > 2),
    "HEVC": lambda: video(FRAMES, codec="libx265", **{"x265-params": "log-level=none:keyint=8"}),
    "VP9": lambda: video(FRAMES, "webm", "libvpx-vp9"),
    "VP8": lambda: video(FRAMES, "webm", "libvpx", **{"auto-alt-ref": "1", "lag-in-frames": "8"}),
    "H.264 in AVI": lambda: video(FRAMES, "avi", **B_FRAMES),
    "a header that miscounts": miscounting_avi,
    "Motion JPEG": lambda: video(FRAMES, "avi", "mjpeg", bf="0"),
}


@functools.cache
def made(name):
    data = VIDEOS[name]()
    return data, from_the_start(data)


def read(data, numbers):
    return video_files.read(io.BytesIO(data), data, lambda count: np.minimum(numbers, count - 1))


@pytest.mark.parametrize("name", VIDEOS)
@given(numbers=st.lists(st.integers(0, COUNT), min_size=1, max_size=6))
def test_frames_are_those_of_decoding_from_the_start(name, numbers):
    data, expected = made(name)
    pixels, taken, count = read(data, numbers)
    assert count == len(expected)
    np.testing.assert_array_equal(pixels, expected[taken])


@pytest.mark.parametrize("name", ["B-frames", "open groups", "variable rate", "edit list", "VP9", "H.264 in AVI"])
def test_a_late_frame_is_decoded_from_the_key_frame_before_it(name, monkeypatch):
    data, expected = made(name)
    read(data, [0])
    fed, packets_from = [], video_files._packets_from
    monkeypatch.setattr(video_files, "_packets_from", lambda *x: (fed.append(p) or p for p in packets_from(*x)))
    monkeypatch.setattr(video_files.itertools, "islice", None)  # which the way from the start would need
    np.testing.assert_array_equal(read(data, [21])[0][0], expected[21])
    assert 0 < len(fed) <= 12


@pytest.mark.parametrize("degrees, mirrors", [(90, False), (180, False), (-90, False), (0, True), (90, True)])
def test_rotation_is_applied(degrees, mirrors):
    data = video(FRAMES[:2], matrix=(degrees, mirrors))
    expected = np.rot90(from_the_start(data), degrees // 90, (1, 2))
    np.testing.assert_array_equal(read(data, [0, 1])[0], expected[:, :, ::-1] if mirrors else expected)


@pytest.mark.parametrize("name", ["B-frames", "fragments", "variable rate", "VP9", "a header that miscounts"])
@pytest.mark.parametrize("share", [0.5, 0.9])
def test_a_cut_file_is_refused_even_for_its_first_frame(name, share):
    data = made(name)[0]
    with pytest.raises(ginfeed.DataError, match="truncated"):
        read(data[: int(len(data) * share)], [0])


def test_a_playlist_is_not_followed(tmp_path):
    (tmp_path / "a.mp4").write_bytes(made("B-frames")[0])
    with pytest.raises(ginfeed.DataError, match="no MP4"):
        read(f"ffconcat version 1.0\nfile {tmp_path}/a.mp4\n".encode(), [0])
