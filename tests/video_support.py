"""Writes small videos, and reads them without ginfeed."""

import fractions
import io

import numpy as np
import pytest
from file_support import photo


def moving(count, height=32, width=48, seed=0):
    """Frames that all differ, and that a codec can predict from each other."""
    wide = np.asarray(photo(height, width + count, seed))
    return np.stack([wide[:, number : number + width] for number in range(count)])


def video(frames, form="mp4", codec="libx264", times=None, matrix=None, container=None, **options):
    av = pytest.importorskip("av", reason="needs PyAV: pip install 'ginfeed[video]'")
    with av.open(file := io.BytesIO(), "w", form, container_options=container or {}) as output:
        stream = output.add_stream(codec, 25, {"g": "6", "bf": "2", **options})
        stream.height, stream.width = frames.shape[1:3]
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if matrix:
            stream.set_display_rotation(*matrix)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
            frame.pts, frame.time_base = number if times is None else times[number], fractions.Fraction(1, 25)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def from_the_start(data):
    import av

    with av.open(io.BytesIO(data)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
