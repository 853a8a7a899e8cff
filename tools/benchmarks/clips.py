"""Clips a second from video files against PyAV alone, and from folders of frames against a torchvision DataLoader.

python -m ginfeed.tools.benchmarks.clips --videos=FOLDER [--peer=PYTHON]

The folder holds MP4 files. Clips have 16 frames, 4 apart, and get a random resized crop, a flip and normalisation.
PyAV alone seeks to the key frame before the same clips, and converts their frames to RGB, on a thread for each core.
"""

import functools
import itertools
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
from absl import flags

import ginfeed
from ginfeed.tools.benchmarks import turns
from ginfeed.tools.support import console

_VIDEOS = flags.DEFINE_string("videos", None, "A folder of MP4 files with a constant frame rate.", required=True)
_PEER = flags.DEFINE_string("peer", None, "A Python that has torchvision.")

_PLAIN = ["AUGMENT = []", "AFTER_NORMALIZE = []", "MIX = []", "Pipeline.order = @order.shuffle()"]
_IN_FRAMES = "source.folder.patterns = {'image': 'train/{class}/{name}/{frame}.jpg'}"
_BATCH_SIZE, _COPIES = 8, 8


def main(arguments: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        videos, frames = Path(scratch, "videos"), Path(scratch, "frames")
        for number, file in enumerate(sorted(Path(_VIDEOS.value).glob("*.mp4"))):
            _lay_out(file, videos / f"train/c{number}", frames / f"train/c{number}")
        load = functools.partial(ginfeed.load, "video.gin", batch_size=_BATCH_SIZE)
        plain = load(data=videos, bindings=_PLAIN)
        rows = {"PyAV alone": functools.partial(_rate_of_pyav, _clips_of(plain))}
        rows["ginfeed"] = functools.partial(_rate, plain)
        rows["ginfeed, all of video.gin"] = functools.partial(_rate, load(data=videos))
        turns.compare("Clips a second from videos", rows)
        rows = {"torchvision": functools.partial(_rate_of_peer, frames)} if _PEER.value else {}
        rows["ginfeed"] = functools.partial(_rate, load(data=frames, bindings=[*_PLAIN, _IN_FRAMES]))
        turns.compare("Clips a second from frames", rows)


def _lay_out(file: Path, videos: Path, frames: Path) -> None:
    videos.mkdir(parents=True)
    (frames / "0").mkdir(parents=True)
    with av.open(file) as container:
        for number, frame in enumerate(container.decode(video=0)):
            frame.to_image().save(frames / f"0/{number:05}.jpg", quality=90)
    for copy in range(_COPIES):
        (videos / f"{copy}.mp4").symlink_to(file.resolve())
        if copy:
            (frames / str(copy)).symlink_to("0")


def _rate(pipe: "ginfeed.Pipeline") -> float:
    return turns.rate_of(len(batch["image"]) for batch in pipe.iterate("train"))


def _clips_of(pipe: "ginfeed.Pipeline") -> list[tuple[str, list[int]]]:
    rows = (zip(batch["index"], batch["frame_index"], strict=True) for batch in pipe.iterate("train"))
    some = itertools.chain.from_iterable(itertools.islice(rows, 16))
    return [(pipe.describe("train", index), numbers.tolist()) for index, numbers in some]


def _rate_of_pyav(clips: Sequence[tuple[str, list[int]]]) -> float:
    from ginfeed.runtime.threads import cores

    with ThreadPoolExecutor(cores()) as pool:
        chunks = (clips[start : start + 32] for start in itertools.cycle(range(0, len(clips), 32)))
        return turns.rate_of((len(list(pool.map(_by_pyav, chunk))) for chunk in chunks), warm_up=0)


def _by_pyav(clip: tuple[str, list[int]]) -> np.ndarray:
    (path, numbers), frames = clip, []
    with av.open(path) as container:
        stream, converter = container.streams.video[0], av.video.reformatter.VideoReformatter()
        assert stream.average_rate and stream.time_base
        stream.codec_context.thread_count = 1
        ticks, start = 1 / (stream.average_rate * stream.time_base), stream.start_time or 0
        container.seek(start + int(numbers[0] * ticks), stream=stream)
        for frame in container.decode(stream):
            number = round(((frame.pts or 0) - start) / ticks)
            if number in numbers:
                frames.append(converter.reformat(frame, format="rgb24", threads=1).to_ndarray())
            if number >= numbers[-1]:
                break
    return np.stack(frames)


def _rate_of_peer(frames: Path) -> float:
    script = Path(__file__).parent / "peers/torchvision_clips.py"
    command = [str(_PEER.value), "-P", str(script), str(frames / "train"), str(_BATCH_SIZE), str(turns.SECONDS.value)]
    return float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)


if __name__ == "__main__":
    console.run(main)
