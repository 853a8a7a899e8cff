"""The decoder that takes a clip from a video, or from the files or the array of its frames."""

import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs import pillow_calls
from ginfeed.registry.core import faults
from ginfeed.registry.core.catalog import part_taker
from ginfeed.registry.core.errors import ConfigError, DataError, MachineError, UnfitDataError
from ginfeed.registry.core.fields import FRAME_INDEX, PER_PIXEL
from ginfeed.registry.core.parameters import DECIDES_A_SHAPE, Between
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.decoders import videos
from ginfeed.registry.sources import references, storage
from ginfeed.registry.steps.context import Context, state_of
from ginfeed.registry.steps.samples import Samples
from ginfeed.registry.steps.trace_state import Clip

_AS_FRAMES = (
    "For folders of frames, bind source.folder.patterns = {'image': '{split}/{class}/{name}/{frame}.jpg'}, and for "
    "videos that lie among pictures, source.folder.patterns = {'image': '{split}/{class}/*.mp4'}. In a table, "
    "source.csv.path_template may hold {frame}."
)


@part_taker("decode", "clip", "clips")
def clip(
    example: Example,
    ctx: Context,
    *,
    frames: Annotated[int, Between(1, 4096), DECIDES_A_SHAPE] = 16,
    stride: Annotated[int, Between(1, 2**16), DECIDES_A_SHAPE] = 4,
    clips: Annotated[int, Between(1, 64), DECIDES_A_SHAPE] = 1,
) -> Example:
    """Takes a clip of evenly spaced frames from each video, like torchvision's `VideoClips` with a clip sampler.

    Training draws where it starts, and evaluation takes the middle. A short video repeats its last frame. Put it first
    in `Pipeline.decode`. Every later step sees one frame, and runs for each with the same draws. Images, masks and
    dense fields get a time axis before their height, and `frame_index` has the frames' numbers.

    Args:
        frames: The number of frames in a clip.
        stride: The distance between them, in frames of the video.
        clips: In evaluation, this many clips are spread from the start to the end. They become views.
    """
    state = state_of(ctx)
    names = sorted(ctx.fields(example, *PER_PIXEL), key=lambda name: name != "image")
    if not names:
        raise ConfigError(f"it needs an image, and the example has only {', '.join(example)}.")
    sampling = _Sampling(frames, stride, 1 if ctx.training else clips)
    draw = ctx.integer("start", 0, 2**31 - 1) if ctx.training else tf.constant(-1)
    taken, numbers, count = {}, None, None
    for name in names:
        form = state.samples.once((name, "clip"), functools.partial(_form_of, state.samples, name, name == names[0]))
        if numbers is None:
            taken[name], numbers, count = _take(example[name], form, sampling.numbers, draw)
            continue
        taken[name], _, own_count = _take(example[name], form, _same_or_only, numbers)
        message = f"its {names[0]} has {{}} frames, and its {name} has {{}}. Give each frame one, or the video one."
        ctx.require((own_count == count) | (own_count == 1), message, count, own_count)
    numbers = tf.reshape(numbers, [sampling.clips, frames] if sampling.clips > 1 else [frames])
    ctx.note("start", tf.reshape(numbers, [-1])[0])
    state.clip = Clip(sampling.clips, frames, dict.fromkeys(names, 0))
    state.samples = state.samples.converted(_with_first_frames(tuple(names)))
    return {**example, **taken, FRAME_INDEX: numbers}


class _Sampling(NamedTuple):
    frames: int
    stride: int
    clips: int

    def numbers(self, count: Any, draw: Any, xp: Any) -> Any:
        """The frames of all clips, in a video of `count`. `draw` is -1 in evaluation. `xp` is np or tf."""
        room = xp.maximum(count - 1 - (self.frames - 1) * self.stride, 0)
        starts = xp.where(draw < 0, room // 2, draw % (room + 1))
        if self.clips > 1:
            starts = room * np.repeat(np.arange(self.clips, dtype=np.int32), self.frames) // (self.clips - 1)
        offsets = np.tile(np.arange(self.frames, dtype=np.int32) * self.stride, self.clips)
        return xp.minimum(starts + offsets, count - 1)


def _same_or_only(count: Any, numbers: Any, xp: Any) -> Any:
    return xp.minimum(numbers, count - 1)


class _Form(NamedTuple):
    """How a field's frames are stored."""

    frame: tf.TensorSpec | None = None  # if they are in one file: what a frame of that is
    needs_python: bool = False  # to read their files


def _form_of(samples: Samples, name: str, is_main: bool) -> _Form:
    stored = [(where, value) for part in samples.parts for where, value in part.of(name)]
    if stored and np.ndim(stored[0][1]) > 1:
        where, pixels = stored[0]
        if is_main and pixels.ndim < 4:
            raise UnfitDataError(f"it needs videos, as [T, H, W, C], and {where} is {list(pixels.shape)}.")
        return _Form()
    specs, stills, paths = [], [], []
    for where, value in stored:
        files = [value] if isinstance(value, bytes) else list(value)
        with faults.skipping_bad_record():
            spec = videos.frame_spec(files[0]) if len(files) == 1 else None
            specs.append(spec)
            stills += [where] if spec is None and len(files) == 1 else []
            paths += [references.path_in(file) or "" for file in files[:1]]
    if is_main and not specs:
        raise DataError("None of the videos that were tried can be read. Check the data's path and permissions.")
    if is_main and 2 * len(stills) > len(specs):
        raise UnfitDataError(
            f"it needs videos, and {stills[0]} is one picture, or no video that it reads. {_AS_FRAMES}"
        )
    in_one_file = [spec for spec in specs if spec is not None]
    if in_one_file and len(in_one_file) + len(stills) < len(specs):
        raise UnfitDataError(f"some examples have a video for '{name}', and others frames. Pack the videos as JPEGs.")
    return _Form(in_one_file[0] if in_one_file else None, any(map(storage.needs_python, paths)))


def _take(
    value: tf.Tensor, form: _Form, choose: Callable[..., Any], argument: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The frames that `choose(count, argument, xp)` names, their numbers, and the count of all."""
    if form.frame is not None:
        return _from_video(tf.reshape(value, []), form.frame, choose, argument)
    if value.dtype == tf.string:
        value = tf.reshape(value, [-1])
    elif value.shape.rank == 2:
        value = value[None]
    count = tf.shape(value)[0]
    with tf.control_dependencies([tf.raw_ops.Assert(condition=count > 0, data=["the video has no frames."])]):
        numbers = choose(tf.identity(count), argument, tf)
    frames = tf.gather(value, numbers)
    if value.dtype == tf.string:
        read = functools.partial(references.content_in_graph, needs_python=form.needs_python)
        frames = tf.map_fn(tf.autograph.experimental.do_not_convert(read), frames, parallel_iterations=1)
    return frames, numbers, count


def _from_video(
    file: tf.Tensor, frame: tf.TensorSpec, choose: Callable[..., Any], argument: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    dtype = frame.dtype.as_numpy_dtype

    def read(file: bytes, argument: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.int32, str]:
        try:
            pixels, numbers, count = videos.read(file, lambda count: choose(count, argument, np))
            if pixels.dtype != dtype or pixels.shape[3] != frame.shape[2]:
                raise DataError("its frames have other bands or another dtype than other videos. Save all alike.")
            return pixels, numbers.astype(np.int32), np.int32(count), ""
        except MachineError:
            raise
        except DataError as error:
            return np.zeros(0, dtype), np.zeros(0, np.int32), np.int32(0), str(error)

    *results, error = pillow_calls.call(read, [file, argument], [frame.dtype, tf.int32, tf.int32, tf.string])
    with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reshape(error == b"", []), data=[error])]):
        pixels, numbers, count = map(tf.identity, results)
    return tf.ensure_shape(pixels, [None, *frame.shape]), tf.ensure_shape(numbers, [None]), tf.reshape(count, [])


@functools.cache
def _with_first_frames(names: Sequence[str]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """What later decoders sample in place of a video."""
    return lambda fields: fields | {name: videos.first_frame(fields[name]) for name in names if name in fields}
