"""Decodes chosen frames of MP4, WebM, MKV and AVI files with PyAV. They are those of decoding the file from its start.

Headers miscount, and times do not number frames. So each file gets an index of which packet holds which frame, and
decoding starts at the key frame before a wanted one. If that does not give what the index says, it starts at the start.
"""

import collections
import contextlib
import importlib
import itertools
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import ModuleType
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ginfeed.registry.codecs import video_containers
from ginfeed.registry.codecs.pillow_calls import aligned_empty
from ginfeed.registry.codecs.pillow_files import MAX_PIXELS
from ginfeed.registry.core.errors import MACHINE_ERRNOS, ConfigError, DataError, MachineError

Choose = Callable[[int], np.ndarray]  # from the number of a video's frames to the numbers of those that are wanted

# In these, each packet gives one frame. Others, such as VP8 and Xvid, have packets that give none.
_PLAIN_CODECS = ("h264", "hevc", "vp9", "av1", "mjpeg", "prores", "ffv1")
_MOST_INDEXES = 2**14  # each takes four bytes a frame
_MOST_VALUES = 2**32  # in the frames of one example


class _Index(NamedTuple):
    packets: np.ndarray  # for each frame, the number of its packet in the file
    keys: np.ndarray  # [K, 4]: of each key frame, its number, its packet's number, its time, and its place in the file


_indexes = collections.OrderedDict[Hashable, _Index]()


def pyav() -> ModuleType:
    try:
        return importlib.import_module("av")
    except ImportError:
        raise ConfigError("it needs PyAV to read videos. Run `pip install 'ginfeed[video]'`.") from None


def read(file: BinaryIO, identity: Hashable, choose: Choose) -> tuple[np.ndarray, np.ndarray, int]:
    """The chosen frames as uint8 [T, H, W, 3], upright, with their numbers and the number of all frames.

    `identity` is the key under which the file's index is remembered.
    """
    with _opened(file) as video:
        index = _indexes.get(identity) or _remembered(identity, _indexed(file, video))
        numbers = choose(len(index.packets))
        clip = _Clip(numbers, video.codec_context.height, video.codec_context.width)
        clip.take(_from_key_frames(video, index, np.unique(numbers)))
    if not clip.is_complete:
        with _opened(file) as video:
            clip.take(enumerate(itertools.islice(video.container.decode(video), int(numbers.max()) + 1)))
    if not clip.is_complete:
        raise DataError("the video is damaged: some of its frames cannot be decoded.")
    return clip.pixels, numbers, len(index.packets)


def all_frames(file: BinaryIO) -> Iterator[np.ndarray]:
    """Every frame in turn, as uint8 [H, W, 3]."""
    with _opened(file) as video:
        converter = _Converter(video.codec_context.height, video.codec_context.width)
        yield from map(converter, video.container.decode(video))


@contextlib.contextmanager
def _opened(file: BinaryIO) -> Iterator[Any]:
    """The file's video stream. Naming the format keeps FFmpeg from following a playlist to other places."""
    av, name = pyav(), video_containers.checked_format(file)
    file.seek(0)
    try:
        with av.open(file, format=name, metadata_errors="replace") as container:
            video = container.streams.best("video")
            if video is None or video.codec_context is None:
                raise DataError("the file has no video, or none in a codec that PyAV knows.")
            if video.codec_context.height * video.codec_context.width > MAX_PIXELS:
                raise DataError(f"the video's frames have more than {MAX_PIXELS:,} pixels. Scale it down.")
            video.codec_context.thread_count = 1  # the rows of a batch keep the cores busy
            yield video
    except MemoryError:
        raise
    except (av.FFmpegError, OSError) as error:
        if not isinstance(error, av.FFmpegError) and error.errno in MACHINE_ERRNOS:
            raise MachineError(f"Reading a video failed: {error}") from error
        raise DataError(f"the video is damaged or truncated: {error.strerror}.") from None


def _remembered(identity: Hashable, index: _Index) -> _Index:
    _indexes[identity] = index
    if len(_indexes) > _MOST_INDEXES:
        _indexes.popitem(last=False)
    return index


def _packets(video: Any) -> Iterator[Any]:
    return (packet for packet in video.container.demux(video) if packet.size)


def _packets_from(video: Any, place: int) -> Iterator[Any]:
    """A seek may land before the packet that is wanted."""
    return itertools.dropwhile(lambda packet: packet.pos != place, _packets(video))


def _indexed(file: BinaryIO, video: Any) -> _Index:
    """Goes by the packets' times where those are sure to give the frames' order, and else decodes the file once."""
    times, keys = {}, {}
    for number, packet in enumerate(_packets(video)):
        if packet.is_corrupt:
            raise DataError("the video is damaged or truncated.")
        if packet.is_keyframe and packet.pos is not None:
            keys[number] = (packet.dts or 0) if packet.pts is None else packet.pts, packet.pos
        if not packet.is_discard:  # as an edit list marks what is before or after the video
            times[number] = packet.pts
    context = video.codec_context
    is_plain = context.codec.canonical_name in _PLAIN_CODECS and video.container.format.name != "avi"
    if is_plain and 0 in keys and _are_sound(times, bool(context.has_b_frames)):
        packets = sorted(times, key=times.__getitem__)
    else:
        packets = _packets_of_frames(file)
    if not packets:
        raise DataError("the video has no frames.")
    if None in packets or len(set(packets)) < len(packets):  # then it is always decoded from its start
        packets, keys = list(range(len(packets))), {}
    frame_of, first = {packet: frame for frame, packet in enumerate(packets)}, min(packets)
    rows = [(frame_of.get(key, 0), key, *keys[key]) for key in keys if key in frame_of or key < first]
    return _Index(np.array(packets, np.int32), np.array(rows, np.int64).reshape(-1, 4))


def _packets_of_frames(file: BinaryIO) -> list[int]:
    """The number of each frame's packet, found by decoding all. It leaves the file where it was."""
    place, packets = file.tell(), []
    with _opened(file) as video:
        for number, packet in enumerate(_packets(video)):
            packet.pts = number  # the decoder hands it on to the packet's frame
            packets += [frame.pts for frame in packet.decode()]
        packets += [frame.pts for frame in video.codec_context.decode(None)]
    file.seek(place)
    return packets


def _are_sound(times: dict[int, int | None], is_reordered: bool) -> bool:
    """Whether times tell the order of the frames. A frame before the first key frame cannot be decoded."""
    known = [time for time in times.values() if time is not None]
    if not known or len(set(known)) < len(times) or (0 in times and known[0] > min(known)):
        return False
    return not is_reordered or known != sorted(known)


def _from_key_frames(video: Any, index: _Index, wanted: np.ndarray) -> Iterator[tuple[int, Any]]:
    """The wanted frames with their numbers, as far as the index is right."""
    context, frame_of = video.codec_context, dict(zip(index.packets[wanted].tolist(), wanted.tolist(), strict=True))
    may_skip = context.codec.canonical_name == "h264"
    for (first, time, place), last in _runs(index, wanted):
        video.container.seek(time, stream=video)
        for number, packet in zip(range(first, last + 1), _packets_from(video, place), strict=False):
            packet.pts = number
            if may_skip:  # an unwanted frame that no other refers to
                context.skip_frame = "DEFAULT" if number in frame_of else "NONREF"
            yield from ((frame_of[frame.pts], frame) for frame in packet.decode() if frame.pts in frame_of)
        yield from ((frame_of[frame.pts], frame) for frame in context.decode(None) if frame.pts in frame_of)


def _runs(index: _Index, wanted: np.ndarray) -> list[tuple[list[int], int]]:
    """The packets to decode, as runs from a key frame, given by its packet, time and place, to a last packet."""
    last_of: dict[int, int] = {}
    for frame, packet in zip(wanted.tolist(), index.packets[wanted].tolist(), strict=True):
        # A frame that is shown before its key frame needs the one before that.
        usable = np.flatnonzero((index.keys[:, 0] <= frame) & (index.keys[:, 1] <= packet))
        if not len(usable):
            return []
        last_of[usable[-1]] = max(packet, last_of.get(usable[-1], 0))
    runs: list[tuple[list[int], int]] = []
    for key, last in sorted(last_of.items()):
        if runs and index.keys[key, 1] <= runs[-1][1] + 1:
            runs[-1] = runs[-1][0], max(last, runs[-1][1])
        else:
            runs.append((index.keys[key, 1:].tolist(), last))
    return runs


class _Converter:
    """A function from a decoded frame to upright RGB. Frames of another size than the video states are scaled to it."""

    def __init__(self, height: int, width: int) -> None:
        self._height, self._width = height, width
        self._reformatter = pyav().video.reformatter.VideoReformatter()
        self._matrix: tuple[int, ...] | None = None

    def __call__(self, frame: Any) -> np.ndarray:
        if self._matrix is None:
            stated = frame.side_data.get("DISPLAYMATRIX")
            self._matrix = (1, 0, 0, 0, 1) if stated is None else struct.unpack_from("5i", bytes(stated))
        pixels = self._reformatter.reformat(frame, self._width, self._height, "rgb24", threads=1).to_ndarray()
        # A pixel (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = self._matrix
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


class _Clip:
    """Gathers the frames with some numbers, which may repeat, into one array."""

    def __init__(self, numbers: np.ndarray, height: int, width: int) -> None:
        if 3 * len(numbers) * height * width > _MOST_VALUES:
            raise DataError(f"{len(numbers)} frames of {height} by {width} pixels are over 4 GiB. Take fewer frames.")
        self._numbers, self._convert = numbers, _Converter(height, width)
        self._missing = set(numbers.tolist())
        self.pixels = np.zeros([0, 0, 0, 3], np.uint8)

    @property
    def is_complete(self) -> bool:
        return not self._missing

    def take(self, frames: Iterable[tuple[int, Any]]) -> None:
        for number, frame in frames:
            if number in self._missing:
                pixels = self._convert(frame)
                if not self.pixels.size:
                    self.pixels = aligned_empty([len(self._numbers), *pixels.shape], pixels.dtype)
                self.pixels[self._numbers == number] = pixels
                self._missing.remove(number)
