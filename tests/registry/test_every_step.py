"""Walks the registry, so that no step can be added without keeping the promises."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from step_support import DRAWS, assert_close, binding_lines, built_in, op_by_op

import ginfeed
from ginfeed.api import engine_of
from ginfeed.compiler import xla
from ginfeed.registry.steps import editing
from ginfeed.testing import check_step
from support import assert_same, noise, take

TWO = "[@augment.invert(), @augment.posterize()]"
# For an augmenter that has parameters with no default, or whose defaults would leave much of it untried.
PARAMETERS = {
    **{name: {"size": 10} for name in ("resize", "resize_to_cover", "crop_or_pad", "ten_crop")},
    **{name: {"size": 10} for name in ("cover_and_crop", "spaced_crops")},
    "resize_to_patches": {"patch_size": 4, "length": 9},
    **{name: {"steps": TWO} for name in ("maybe", "one_of", "random_order")},
    "affine": {"degrees": (-9, 9), "method": "random"},
    "augmix": {"op": "@augment.solarize_add()"},
    "drop_small_boxes": {"min_side": 3},
    "gaussian_blur": {"radius": 2},
    "inception_color": {"fast_mode": False},
    "keep_resized": {"size": 16},
    "pad_to_size": {"size": 16},
    "random_crop": {"size": 10},
    "resize_to_fit": {"longer_side": 10},
    "resize_to_range": {"crop_size": 9, "max_size": 9},
}
# The fields that an augmenter needs besides the image.
FIELDS = {"drop_small_boxes": ["boxes", "boxes_valid"], "join_frames": ["prev_image"]}
FIELDS |= {"iou_crop": ["boxes", "boxes_valid"]}
FIELDS |= {"tighten_boxes": ["boxes", "boxes_valid", "boxes_mask"]}
# These draw the size of their result. So a resize follows them, and XLA cannot compile them with it.
DRAW_THEIR_SIZE = (
    "area_crop",
    "cover_and_crop",
    "iou_crop",
    "quarter_turn",
    "random_scale",
    "resize_to_patches",
    "zoom_out",
)

AUGMENTERS = {entry.short_name: entry for entry in built_in("augment") if not entry.makes_branches}
del AUGMENTERS["patchify"]  # no step may follow it. test_presets.py streams it in naflex.gin
DATA = ginfeed.from_arrays(
    train={"image": noise(10, 12, 16), "prev_image": noise(10, 12, 16, 1), "boxes": [[[0, 0, 2, 9], [1, 1, 7, 7]]] * 10}
    | {"boxes_mask": np.moveaxis(noise(10, 12, 16), 3, 1)[:, :2] > 250}
)
STEP = 2  # of batches of 4, so the first epoch ends inside it


@ginfeed.augmenter("test.aside", gives="0..255")
def aside(example, ctx, *, name: str = "", steps=()):
    """Keeps what `steps` make of the example in new fields, `NAME.FIELD.out`, so that many can share a pipeline."""
    given = {field: example[field] for field in ("image", *FIELDS.get(name, ()))}
    result = functools.reduce(lambda changed, step: step(changed, ctx), steps, given)
    if isinstance(result, list):
        result = {"image": tf.stack([tf.cast(view["image"], tf.float32) for view in result])}
    kept = {f"{name}.{field}.out": value for field, value in result.items()}
    for field in kept:
        ctx.declare(field, "other")
    return example | kept


aside.__module__ = "ginfeed.tests"  # it only holds built-ins, so like them it need not be tried for hidden randomness


def pipeline_of(names, *more_lines):
    """Each augmenter is in a step of its own, `NAME/augment.test.aside`, with what it needs before and after it."""
    lines = ["Pipeline.fields = ['image', 'prev_image', 'boxes']", "MAX_BOXES = 2"]
    lines += [f"Pipeline.train = [{', '.join(f'@{name}/augment.test.aside()' for name in names)}]"]
    for name in names:
        entry = AUGMENTERS[name]
        steps = (
            (["rescale"] if "0..255" not in entry.accepted_ranges else [])
            + (["views"] if entry.joins_views else [])
            + [name]
        )
        lines += binding_lines(f"{name}/augment.{name}", PARAMETERS.get(name, {}))
        if name in DRAW_THEIR_SIZE:
            steps, lines = [*steps, "resize"], [*lines, f"{name}/augment.resize.size = 10"]
        references = f"[{', '.join(f'@augment.{step}()' for step in steps)}]"
        lines += binding_lines(f"{name}/augment.test.aside", {"name": name, "steps": references})
    return ginfeed.load(data=DATA, batch_size=4, bindings=[*lines, *more_lines])


def made_by(name, batch):
    fields = {field: rows for field, rows in batch.items() if field.startswith(f"{name}.")}
    assert f"{name}.image.out" in fields
    return fields


@pytest.fixture
def draws(monkeypatch):
    """Fills with the name of each draw that is made."""
    names = []

    def noting(ctx, draw, name, *arguments, **keywords):
        names.append(name)
        return draw(ctx, name, *arguments, **keywords)

    for method in DRAWS:
        monkeypatch.setattr(ginfeed.Context, method, functools.partialmethod(noting, getattr(ginfeed.Context, method)))
    return names


@pytest.mark.parametrize("name", AUGMENTERS)
def test_an_augmenter_repeats_with_its_seed_and_changes_with_another_if_it_draws(name, draws):
    pipe = pipeline_of([name])  # if it misses a parameter or a field, add that to PARAMETERS or FIELDS
    first = made_by(name, op_by_op(pipe, [0]))
    assert all(np.isfinite(rows).all() for rows in first.values())
    assert_same(made_by(name, op_by_op(pipe, [0])), first)

    def changes(seed):
        other = op_by_op(pipe, [0], seed=seed)
        return any(not np.array_equal(rows, other[field]) for field, rows in first.items())

    assert any(map(changes, range(1, 33))) if draws else not changes(1)


@pytest.mark.parametrize("name", [name for name, entry in AUGMENTERS.items() if entry.function in editing._FUNCTIONS])
def test_an_editing_step_takes_a_draft(name):
    """Inside `test.aside` it would get pixels. If this fails, remove its `@editing.step`."""
    lines = ["Pipeline.fields = ['image']", *binding_lines(f"augment.{name}", PARAMETERS.get(name, {}))]
    before = "" if "0..255" in AUGMENTERS[name].accepted_ranges else "@augment.rescale(), "
    data = ginfeed.from_arrays(train={"image": noise(2, 200, 200)})
    pipe = ginfeed.load(data=data, batch_size=2, bindings=[*lines, f"Pipeline.train = [{before}@augment.{name}()]"])
    assert pipe.info("train").element_spec["image"].shape[-3:] == (200, 200, 3)


class Together:
    """One compiled pipeline of all augmenters, and its batch at STEP, reached in each way."""

    def __init__(self):
        pipe = pipeline_of(AUGMENTERS)
        self.element_spec = pipe.info("train").element_spec
        self.jit_blockers = {node.name: node.jit_blocker for node in engine_of(pipe).loader("train", None).plan.nodes}
        self.batch, self.again = (take(pipe, STEP + 1)[STEP] for _ in range(2))
        (self.resumed,) = take(pipe, 1, start_step=STEP)
        self.second_row = pipe.batch_at("train", STEP, host_index=1, host_count=4)
        self.uncompiled = op_by_op(pipe, self.batch["index"], epochs=[0, 0, 1, 1], step=STEP)


@pytest.fixture(scope="module")
def together():
    return Together()


@pytest.mark.slow
@pytest.mark.parametrize("name", AUGMENTERS)
def test_an_augmenter_compiles_and_keeps_the_promises(name, together):
    """The promises of `check_step`, which would compile a pipeline for each augmenter."""
    batch = made_by(name, together.batch)
    assert together.jit_blockers[f"{name}/augment.test.aside"] is None or name in DRAW_THEIR_SIZE
    assert together.batch["valid"].all()
    assert_same(made_by(name, together.again), batch)
    assert_same(made_by(name, together.resumed), batch)
    assert_same(made_by(name, together.second_row), {field: rows[1:2] for field, rows in batch.items()})
    for field, rows in batch.items():
        assert tf.TensorSpec(rows.shape, rows.dtype) == together.element_spec[field]
        assert np.isfinite(rows).all()
        if (expected := together.uncompiled[field]).dtype.kind == "f":
            np.testing.assert_allclose(rows, expected, rtol=1e-4, atol=2e-3)
        elif name != "randaugment":  # see the next test
            assert_close(rows, expected, atol=int(expected.dtype == np.uint8))  # truncating may tip a level


@pytest.mark.slow
def test_compiled_randaugment_at_its_default_magnitude_differs_only_by_taking_a_neighbouring_pixel():
    """A turn of 30 degrees and a shear of 0.3 sample some places halfway between two pixels, and XLA's fused
    multiply-add may round to the other one. There is one layer, since a second could spread the change."""
    pipe = pipeline_of(["randaugment"], "randaugment/augment.randaugment.layers = 1")
    for step, batch in enumerate(take(pipe, 16)):
        epochs = [(4 * step + row) // 10 for row in range(4)]
        (compiled,) = made_by("randaugment", batch).values()
        (uncompiled,) = made_by("randaugment", op_by_op(pipe, batch["index"], epochs=epochs, step=step)).values()
        differs = np.abs(compiled.astype(int) - uncompiled).max(-1) > 1  # truncating may tip a level
        assert differs.mean((1, 2)).max() <= 2 / 16  # a shear has its ties in two of 16 columns
        for row, y, x in np.argwhere(differs):
            source = np.pad(noise(10, 12, 16)[batch["index"][row]], [(1, 1), (1, 1), (0, 0)], constant_values=128)
            one, other = (np.argwhere((source == each[row, y, x]).all(-1)) for each in (compiled, uncompiled))
            assert np.abs(one[:, None] - other).max(-1).min() == 1


CHAIN = """
Pipeline.fields = ['image', 'prev_image', 'boxes', 'boxes_label']
Pipeline.train = [@augment.random_scale(), @augment.area_crop(), @augment.resize(), @augment.drop_small_boxes(),
                  @augment.flip(), @augment.views(), @augment.join_frames(), @augment.join_views()]
resize.size = 12
MAX_BOXES = 2
"""
OBJECTS = {"boxes": [[[1, 1, 7, 7]]] * 10, "boxes_mask": noise(10)[:, None, ..., 0] > 127}
LABEL_STEPS = """
Pipeline.decode = [@decode.image(), @decode.mask()]
Pipeline.labels = [@label.offset(), @label.remap(), @label.noise(), @label.ids(), @label.rename_fields(),
                   @label.drop_fields(), @label.one_hot(), @label.multi_hot(), @label.smooth(), @label.crop_masks(),
                   @label.caption(), @label.tokenize(), @label.keep_fields()]
FIELD_KINDS = {'caption': 'text'}
tokenize.tokenizer = None
offset.by = 1
remap.table = {1: 0, 2: 1, 3: 2, 4: 3, 5: 0}
noise.rate = 0.5
rename_fields.names = {'element_id': 'id'}
drop_fields.names = ['position']
keep_fields.names = ['image', 'mask', 'label', 'id', 'boxes_mask', 'caption']
crop_masks.size = 4
MAX_BOXES = 2
"""


@pytest.fixture
def jit_blockers(monkeypatch):
    """Fills with why each node that is planned cannot be compiled, or None."""
    found, probed = {}, xla.probed

    def noting(nodes):
        nodes = probed(nodes)
        found.update({node.name: node.jit_blocker for node in nodes})
        return nodes

    monkeypatch.setattr(xla, "probed", noting)
    return found


@pytest.mark.slow
def test_augmenters_that_are_fused_or_join_images_keep_the_promises_in_a_chain():
    check_step("augment.area_crop", data="shapes:", bindings=CHAIN)


@pytest.mark.slow
def test_each_decoder_and_label_transform_keeps_the_promises():
    entries = [entry for entry in built_in("decode", "label") if not entry.takes]  # test_contract.py has clips
    assert all(f"@{entry.name}()" in LABEL_STEPS for entry in entries)
    images = {"image": noise(10), "mask": noise(10, seed=1)[..., :1] % 5}
    files = {name: [tf.io.encode_png(image).numpy() for image in each] for name, each in images.items()}
    data = ginfeed.from_arrays(train={**files, **OBJECTS, "label": [0, 1, 2, 3, 4] * 2, "caption": [["a", "b"]] * 10})
    check_step("label.noise", data=data, bindings=LABEL_STEPS)


@pytest.mark.slow
def test_each_mixer_keeps_the_promises_and_compiles(jit_blockers):
    for_objects = ["mix.copy_paste", "mix.mosaic"]
    names = [entry.name for entry in built_in("mix") if entry.name not in for_objects]
    check_step(names[0], bindings=f"Pipeline.mix = [{', '.join(f'@{name}()' for name in names)}]")
    assert [jit_blockers[name] for name in names] == [None] * len(names)
    lines = f"Pipeline.mix = [{', '.join(f'@{name}()' for name in for_objects)}]", "MAX_BOXES = 8"
    check_step(for_objects[0], data=ginfeed.from_arrays(train={"image": noise(10), **OBJECTS}), bindings=lines)
