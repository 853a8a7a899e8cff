import json
import os

import numpy as np
import pytest
import tensorflow as tf
from file_support import by_pillow, encoded, npy, write, write_shard
from hypothesis import given
from hypothesis import strategies as st
from video_support import from_the_start, moving, video

import ginfeed
from ginfeed.registry.decoders.clip import _Sampling
from ginfeed.tools import cli
from support import assert_same, joined, take

CLIPS = ["Pipeline.decode = [@decode.clip(), @decode.image()]", "decode.clip.frames = 3", "decode.clip.stride = 2"]
WITH_MASKS = [
    *CLIPS[1:],
    "Pipeline.decode = [@decode.clip(), @decode.image(), @decode.mask()]",
    "Pipeline.fields = ['image', 'mask']",
]
SMALL = ["FRAMES = 3", "FRAME_STRIDE = 2", "IMAGE_SIZE = 24"]
VIDEOS = {"cat/a": moving(12), "cat/b": moving(4, seed=1), "dog/c": moving(11, seed=2)}
IN_FRAMES = "source.folder.patterns = {'image': '{split}/{class}/{name}/{frame}.png'}"


def frames_on_disk(root):
    return write(root, {f"train/{name}/{n}.png": encoded(x) for name in VIDEOS for n, x in enumerate(VIDEOS[name], 1)})


def videos_on_disk(root):
    return write(root, {f"train/{name}.mp4": video(frames) for name, frames in VIDEOS.items()})


def sequence_example(frames, label):
    record = tf.train.SequenceExample()
    record.context.feature["clip/label/index"].int64_list.value.append(label)
    for frame in frames:
        record.feature_lists.feature_list["image/encoded"].feature.add().bytes_list.value.append(encoded(frame))
    return record.SerializeToString()


def stored_as(form, root):
    """The data, its bindings, and each video's frames."""
    labels = [0, 0, 1]
    if form == "videos":
        return videos_on_disk(root), [], [from_the_start(video(frames)) for frames in VIDEOS.values()]
    if form == "Kinetics":
        rows = [f"{name[:3]},x_{name[-1]},{start},{start + 10},train" for start, name in enumerate(VIDEOS)]
        files = {f"train/x_{name[-1]}_{n:06}_{n + 10:06}.mp4": video(VIDEOS[name]) for n, name in enumerate(VIDEOS)}
        write(root, files | {"k.csv": "\n".join(["label,youtube_id,time_start,time_end,split", *rows]).encode()})
        template = "source.csv.path_template = '{split}/{path}_{time_start:06d}_{time_end:06d}.mp4'"
        frames = list(map(from_the_start, files.values()))
        return root / "k.csv", [template, "source.csv.path_column = 'youtube_id'"], frames
    if form == "a table of folders":
        rows = "".join(f"train/{name},{name[:3]}\n" for name in VIDEOS)
        data = write(frames_on_disk(root), {"t.csv": f"path,label\n{rows}".encode()}) / "t.csv"
        return data, ["source.csv.path_template = '{path}/{frame}.png'"], list(VIDEOS.values())
    if form == "frames":
        data, lines = frames_on_disk(root), [IN_FRAMES]
    elif form == "npy":
        data, lines = write(root, {f"train/{name}.npy": npy(frames) for name, frames in VIDEOS.items()}), []
    elif form == "SequenceExamples":
        data, lines = write_shard(root / "train.tfrecord", map(sequence_example, VIDEOS.values(), labels)), []
    else:
        data, lines = ginfeed.from_arrays(train={"image": list(VIDEOS.values()), "label": labels}), []
    return data, lines, list(VIDEOS.values())


@pytest.mark.parametrize(
    "form", ["videos", "Kinetics", "frames", "a table of folders", "npy", "SequenceExamples", "arrays"]
)
def test_clip_matches_the_frames_that_it_names(tmp_path, form):
    data, lines, videos = stored_as(form, tmp_path)
    pipe = ginfeed.load(data=data, batch_size=3, bindings=[*CLIPS, *lines])
    batch = joined(take(pipe, 6))
    assert batch["image"].shape == (18, 3, 32, 48, 3)
    starts = set()
    for clip, numbers, label in zip(batch["image"], batch["frame_index"], batch["label"], strict=True):
        (which,) = [n for n, x in enumerate(videos) if numbers.max() < len(x) and np.array_equal(x[numbers], clip)]
        assert label == [0, 0, 1][which]
        assert numbers.tolist() == ([0, 2, 3] if which == 1 else [numbers[0] + 2 * n for n in range(3)])
        starts.add((which, numbers[0]))
    assert len(starts) > 5


@given(st.integers(1, 300), st.integers(1, 8), st.integers(1, 8), st.integers(2, 5))
def test_clips_reach_from_the_first_frame_to_the_last(count, frames, stride, clips):
    span = min((frames - 1) * stride, count - 1)
    drawn = np.array([_Sampling(frames, stride, 1).numbers(count, draw, np) for draw in range(count)])
    assert set(drawn[:, 0]) == set(range(count - span))
    middle = _Sampling(frames, stride, 1).numbers(count, -1, np)
    assert 0 <= (count - 1 - middle[-1]) - middle[0] <= 1
    spread = _Sampling(frames, stride, clips).numbers(count, -1, np).reshape(clips, frames)
    assert (spread[0, 0], spread[-1, -1]) == (0, count - 1)
    assert np.ptp(np.diff(spread[:, 0])) <= 1


def test_every_frame_gets_what_its_image_alone_would_get(tmp_path):
    """Under the whole recipe, with its mixer. The reference is a pipeline of single images that has the same draws."""
    frames = np.stack([moving(3, seed=seed) for seed in range(8)])
    lines = ["IMAGE_SIZE = 24", "augment.random_erasing.probability = 0.7"]

    def batches(images, *more):
        data = ginfeed.from_arrays(train={"image": images, "label": np.arange(8) % 3})
        pipe = ginfeed.load("video.gin", data=data, batch_size=8, bindings=[*lines, *more])
        return pipe, joined(take(pipe, 4))

    pipe, clips = batches(frames, "FRAMES = 3", "FRAME_STRIDE = 1")
    _, stills = batches(frames[:, 2], "Pipeline.decode = [@decode.image()]")
    np.testing.assert_allclose(clips["image"][:, 2], stills["image"], atol=1e-5)
    np.testing.assert_allclose(clips["label"], stills["label"], atol=1e-6)
    assert "decode.clip" in str(pipe.explain("train", 0, 1))
    assert "<img" in pipe.explain("train", 0, 1)._repr_html_()


def test_masks_follow_each_frame_through_random_geometry(tmp_path):
    """The first frame's mask chooses the crop, though the others would choose another."""
    masks = np.random.RandomState(0).randint(0, 4, (2, 6, 3, 4)).repeat(10, 2).repeat(10, 3).astype(np.uint8)
    files = {f"masks/v{v}/{n:03}.png": encoded(masks[v, n]) for v in range(2) for n in range(6)}
    files |= {f"images/v{v}/f_{n}.png": encoded(np.dstack([masks[v, n] * 50] * 3)) for v in range(2) for n in range(6)}
    lines = [
        "source.folder.patterns = {'image': 'images/{name}/f_{frame}.png', 'mask': 'masks/{name}/{frame}.png'}",
        "Pipeline.train = [@augment.random_crop(), @augment.flip(), @augment.crop_or_pad()]",
        "augment.random_crop.size = 16",
        "augment.random_crop.cat_max_ratio = 0.4",
        "augment.crop_or_pad.size = 20",
        "Pipeline.fields = ['image', 'mask', 'image_corners']",
        "NUM_CLASSES = 4",
    ]
    pipe = ginfeed.load(data=write(tmp_path, files), batch_size=4, bindings=[*WITH_MASKS, *lines])
    batch = joined(take(pipe, 5))
    is_shown = batch["mask"] != 255
    np.testing.assert_array_equal(batch["image"][..., :1][is_shown], batch["mask"][is_shown] * 50)
    for row in range(20):
        whole = masks[int(os.path.dirname(pipe.describe("train", batch["index"][row]))[-1])]
        (x, y), (far_x, _) = batch["image_corners"][row, :2, 2:].astype(int)
        rows, columns = np.nonzero(is_shown[row, 0, ..., 0])
        expected = whole[batch["frame_index"][row]][:, rows - y, columns - x if far_x > x else x - 1 - columns]
        np.testing.assert_array_equal(batch["mask"][row, :, rows, columns, 0].T, expected)


def test_evaluation_gives_clips_and_crops_as_views(tmp_path):
    lines = [*SMALL, "IMAGE_SIZE = 32", "CLIPS = 2", "CROPS = 3", "NORMALIZE = []"]
    pipe = ginfeed.load("video.gin", data=videos_on_disk(tmp_path), batch_size=4, bindings=lines)
    batch = pipe.batch_at("train", 0, training=False)
    assert batch["image"].shape == (4, 6, 3, 32, 32, 3)
    row = [pipe.describe("train", index)[-5:] for index in range(3)].index("a.mp4")
    frames = from_the_start(video(VIDEOS["cat/a"]))
    assert batch["frame_index"][row].tolist() == [[0, 2, 4]] * 3 + [[7, 9, 11]] * 3
    for view, numbers in enumerate(batch["frame_index"][row]):
        np.testing.assert_array_equal(batch["image"][row, view], frames[numbers][:, :, view % 3 * 8 :][:, :, :32])
    np.testing.assert_array_equal(pipe.transform(tmp_path / "train/cat/a.mp4")["image"], batch["image"][row])


def test_torch_gets_the_channels_of_each_frame_first(tmp_path):
    pytest.importorskip("torch")
    pipe = ginfeed.load("video.gin", data=videos_on_disk(tmp_path), batch_size=2, bindings=SMALL)
    turned = next(iter(pipe.iterate_torch("train", channels_first=True, training=False)))["image"]
    np.testing.assert_array_equal(turned.permute(0, 1, 3, 4, 2), pipe.batch_at("train", 0, training=False)["image"])


def test_a_bad_video_or_frame_spoils_its_own_row(tmp_path, capsys):
    cut = videos_on_disk(tmp_path / "videos") / "train/cat/a.mp4"
    cut.write_bytes(cut.read_bytes()[:-300])
    pipe = ginfeed.load("video.gin", data=tmp_path / "videos", batch_size=3, bindings=SMALL)
    with pytest.raises(ginfeed.DataError, match=r"a\.mp4.*truncated"):
        pipe.batch_at("train", 0, training=False)

    write(frames_on_disk(tmp_path / "frames"), {"train/cat/a/6.png": encoded(VIDEOS["cat/a"][0, :20])})
    write(tmp_path / "frames", {"train/dog/c/11.png": b""})
    lines = [*SMALL, IN_FRAMES]
    pipe = ginfeed.load("video.gin", data=tmp_path / "frames", batch_size=3, bindings=lines)
    with pytest.raises(ginfeed.DataError, match=r"cat/a/1\.png.* frame 5.* 20 by 48 pixels, but its first frame"):
        pipe.batch_at("train", 0, training=False)
    cli.main(["check", "video.gin", "--json", f"--data={tmp_path}/frames", *(f"--gin_param={x}" for x in lines)])
    problems = sorted(
        x["problem"][:16] for x in json.loads(capsys.readouterr().out)["findings"] if x["level"] == "error"
    )
    assert problems == ["in its frame 10,", "its frame 5 has "]


def test_pictures_are_not_taken_for_videos_nor_videos_for_pictures(tmp_path):
    files = {f"train/{name}/{n}.jpg": encoded(x, "JPEG") for name in VIDEOS for n, x in enumerate(VIDEOS[name])}
    data = write(tmp_path / "frames", files)
    with pytest.raises(ginfeed.ConfigError) as refusal:
        ginfeed.load(data=data, batch_size=1, bindings=CLIPS).info("train")
    advice = str(refusal.value).split("bind ")[1].split(", and for")[0]
    assert ginfeed.load(data=data, batch_size=1, bindings=[*CLIPS, advice]).info("train").num_examples == 3
    with pytest.raises(ginfeed.Error, match=r"video\.gin"):
        ginfeed.load("imagenet.gin", data=videos_on_disk(tmp_path / "videos"), batch_size=2).batch_at("train", 0)


def test_frames_that_would_be_misread_are_refused(tmp_path):
    def load(files, patterns):
        data = write(tmp_path / str(len(os.listdir(tmp_path))), dict.fromkeys(files, encoded(np.zeros([4, 4], "u1"))))
        ginfeed.load(data=data, batch_size=1, bindings=[*WITH_MASKS, f"source.folder.patterns = {patterns}"]).info(
            "train"
        )

    patterns = {"image": "images/{name}/{frame}.png", "mask": "masks/{name}/{frame}.png"}
    with pytest.raises(ginfeed.DataError, match="only one has a frame 2"):
        load(["images/v/1.png", "images/v/2.png", "masks/v/1.png"], patterns)
    with pytest.raises(ginfeed.DataError, match="frames of one video"):
        load(["images/v/a_1.png", "images/v/b_2.png", "masks/v/1.png"], patterns)


@pytest.mark.parametrize("form, flags", [("videos", []), ("frames", []), ("videos", ["--encoding=raw"])])
def test_a_pack_gives_the_same_clips(tmp_path, form, flags):
    data, lines, _ = stored_as(form, tmp_path / "in")
    bound = [f"--gin_param={line}" for line in [*CLIPS, *lines, "BATCH_SIZE = 3"]]
    assert not cli.main(["pack", f"--data={data}", f"--out={tmp_path}/out", *bound, *flags])
    packed = ginfeed.load(data=tmp_path / "out", batch_size=3, bindings=CLIPS)
    assert_same(take(packed, 2), take(ginfeed.load(data=data, batch_size=3, bindings=[*CLIPS, *lines]), 2))


def test_preview_shows_several_frames(tmp_path):
    bound = [f"--gin_param={line}" for line in [*SMALL, "BATCH_SIZE = 4"]]
    data = videos_on_disk(tmp_path / "in")
    assert not cli.main(["preview", "video.gin", f"--data={data}", f"--out={tmp_path}/p.png", *bound])
    assert by_pillow((tmp_path / "p.png").read_bytes()).shape[1] > 3 * 24
