"""A flow field's vectors point from each pixel to where its content lies in the next frame, after any transform."""

import struct

import numpy as np
import pytest
import scipy.ndimage
from annotation_support import at_once
from file_support import encoded, photo, write
from hypothesis import given, settings
from hypothesis import strategies as st

import ginfeed
from ginfeed.tools import cli
from support import evaluated, through

FLOW = "FIELD_KINDS = {'flow': 'flow'}"
STEPS = {
    "flip": [],
    "quarter_turn": [],
    "resize": ["size = (50, 70)"],
    "random_scale": ["min_scale = 0.8", "max_scale = 1.4", "step = 0"],
    "center_crop": [],
    "affine": ["degrees = (-40, 40)", "scale = (0.8, 1.2)", "shear_x = (-9, 9)", "method = 'bilinear'"],
    "perspective": ["probability = 1", "distortion = 0.2"],
}


def flo(flow):
    return b"PIEH" + struct.pack("<ii", *flow.shape[1::-1]) + flow.astype("<f4").tobytes()


@pytest.mark.parametrize("save", [np.asarray, flo])
def test_a_vector_is_flipped_and_doubled_with_its_image(save):
    lines = [FLOW, "flip.probability = 1", "resize.size = (16, 24)"]
    fields = {"image": np.zeros([2, 8, 12, 3], np.uint8), "flow": [save(np.ones([8, 12, 2], np.float32))] * 2}
    flow = through("@augment.flip(), @augment.resize()", *lines, **fields)["flow"]
    np.testing.assert_array_equal(flow, np.broadcast_to([-2, 2], [2, 16, 24, 2]))


@settings(max_examples=25)
@given(st.lists(st.sampled_from(sorted(STEPS)), min_size=1, max_size=3), st.integers(0, 2**31))
def test_the_flow_still_leads_to_the_same_content(names, seed):
    """Each pixel of `source` says where it came from. Its vector must lead to the one that came from 3, -2 further."""
    shift, places = np.array([3, -2]), np.stack(np.meshgrid(np.arange(64), np.arange(56)), -1).astype(np.float32)
    fields = {"image": np.zeros([56, 64, 3], np.uint8), "source": places + 1000, "flow": 0 * places + shift}
    lines = [f"Pipeline.train = [{', '.join(f'@s{n}/augment.{name}()' for n, name in enumerate(names))}]"]
    lines += [f"s{n}/augment.{name}.{line}" for n, name in enumerate(names) for line in STEPS[name]]
    lines += ["FIELD_KINDS = {'flow': 'flow', 'source': 'dense'}"]
    data = ginfeed.from_arrays(train={name: [value] for name, value in fields.items()})
    row = at_once(ginfeed.load(data=data, batch_size=1, seed=seed, bindings=lines))
    y, x = np.array(row["flow"].shape[:2]) // 2
    end = [[y + row["flow"][y, x, 1]], [x + row["flow"][y, x, 0]]]
    reached = [scipy.ndimage.map_coordinates(row["source"][..., axis], end, order=1)[0] for axis in (0, 1)]
    np.testing.assert_allclose(reached - row["source"][y, x], shift, atol=0.02)


def test_missing_vectors_stay_missing():
    flow = np.ones([8, 12, 2], np.float32)
    flow[:, :6] = 1e10  # the format's mark
    lines = [FLOW, "MISSING_VALUES = {'flow': -999}", "flip.probability = 1", "resize.size = (16, 24)"]
    moved = through("@augment.flip(), @augment.resize()", *lines, image=[encoded(photo(8, 12))], flow=[flo(flow)])
    assert (moved["flow"][0, :, :12] == [-2, 2]).all() and (moved["flow"][0, :, 12:] == -999).all()


def test_flow_needs_two_bands():
    with pytest.raises(ginfeed.ConfigError, match="dx and dy"):
        through("", FLOW, image=np.zeros([1, 8, 8, 3], np.uint8), flow=np.zeros([1, 8, 8, 3], np.float32))


def test_pack_shrinks_vectors_with_their_image(tmp_path):
    write(tmp_path, {"data/a.png": encoded(photo()), "data/a.flo": flo(np.full([24, 32, 2], 4))})
    lines = [FLOW, "source.folder.patterns = {'image': '{name}.png', 'flow': '{name}.flo'}", "BATCH_SIZE = 1"]
    flags = [f"--data={tmp_path}/data", f"--out={tmp_path}/out", "--max_side=16"]
    assert cli.main(["pack", *flags, *(f"--gin_param={line}" for line in lines)]) == 0
    np.testing.assert_allclose(evaluated(f"{tmp_path}/out", FLOW)["flow"], np.full([1, 12, 16, 2], 2), rtol=1e-6)


def test_a_vector_with_one_0_is_not_missing():
    flow = np.zeros([2, 8, 12, 2], np.float32)
    flow[:, :4, :, 1] = 1
    lines = [FLOW, "MISSING_VALUES = {'flow': 0}", "resize.size = (16, 24)"]
    doubled = through("@augment.resize()", *lines, image=np.zeros([2, 8, 12, 3], np.uint8), flow=flow)["flow"]
    np.testing.assert_array_equal(doubled, 2 * flow.repeat(2, 1).repeat(2, 2))
