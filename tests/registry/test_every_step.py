"""Walks the registry and the presets, so that nothing can be added without keeping the promises."""

import numpy as np
import pytest
from step_support import each_lines

import ginfeed
from ginfeed import positions
from ginfeed.gin_files import preset_names
from ginfeed.registry import catalog
from support import assert_same, noise

TWO = "[@augment.invert(), @augment.posterize()]"
REQUIRED = {
    **{name: {"size": 10} for name in ("resize", "resize_to_cover", "crop_or_pad")},
    "keep_resized": {"size": 16},
    **{name: {"steps": TWO} for name in ("maybe", "one_of", "random_order")},
    "augmix": {"op": "@augment.solarize_add()"},
    "gaussian_blur": {"radius": 2},
    "inception_color": {"fast_mode": False},
    "resize_to_range": {"crop_size": 9, "max_size": 9},
}
# These need other fields or a later step, so a config of their own takes them through the same checks.
IN_CONFIGS = {
    "area_crop": ("imagenet.gin",),
    "random_scale": ("deeplab.gin",),
    "join_views": ("simclr.gin",),
    "join_frames": ("deeplab_video.gin", "NORMALIZE = @augment.join_frames()"),
    "drop_small_boxes": ("detection.gin", "AUGMENT = @augment.drop_small_boxes()"),
}
LABEL_STEPS = """
Pipeline.labels = [@label.offset(), @label.remap(), @label.noise(), @label.ids(), @label.rename_fields(),
                   @label.drop_fields(), @label.one_hot(), @label.multi_hot(), @label.smooth(), @label.keep_fields()]
offset.by = 1
remap.table = {1: 0, 2: 1, 3: 2, 4: 3, 5: 0}
noise.rate = 0.5
rename_fields.names = {'element_id': 'id'}
drop_fields.names = ['position']
keep_fields.names = ['image', 'label', 'id']
"""
PRESETS = [name for name in preset_names() if "/" not in name]
OVERLAYS = [name for name in preset_names() if "/" in name]


def built_in(family):
    entries = catalog.entries().values()
    return [e for e in entries if e.family == family and e.function.__module__.startswith("ginfeed.registry.")]


def load(*files, bindings=()):
    sizes = [] if files[0].startswith("cifar") else ["IMAGE_SIZE = 24"]
    return ginfeed.load(*files, data="shapes:", batch_size=4, bindings=["source.shapes.size = 32", *sizes, *bindings])


def assert_keeps_the_promises(pipe, replays=True):
    batch, spec = pipe.batch_at("train", 7), pipe.info("train").element_spec
    assert {name: (rows.shape, rows.dtype) for name, rows in batch.items()} == {
        name: (tuple(each.shape), each.dtype.as_numpy_dtype) for name, each in spec.items()
    }
    assert batch["valid"].all()
    assert_same(
        pipe.batch_at("train", 7, host_index=1, host_count=4), {name: rows[1:2] for name, rows in batch.items()}
    )
    feed = pipe._feed("train", None)
    for row in range(4 if replays else 0):
        position = 7 * 4 + row
        place = positions.place_of(0, batch["index"][row], position // len(feed.selection), 7, row, position)
        for name, value in feed.planner.replay(place, None).items():
            errors = np.abs(value.numpy().astype(float) - batch[name][row])
            # A value on the edge between two levels may be truncated to either.
            assert errors.max() <= (1 if value.dtype == np.uint8 else 2e-3), name


@pytest.mark.parametrize("part", range(3))
def test_each_augmenter_keeps_the_promises_and_compiles(part):
    entries = [entry for entry in built_in("augment") if entry.short_name not in IN_CONFIGS][part::3]
    calls = [(entry.short_name, REQUIRED.get(entry.short_name, {})) for entry in entries]
    lines = each_lines(calls, [number for number, entry in enumerate(entries) if entry.needs == "0..1"])
    data = ginfeed.from_arrays(train={"image": noise(50, 12, 16)})
    pipe = ginfeed.load(data=data, batch_size=4, bindings=["Pipeline.train = @augment.test.each()", *lines])
    assert_keeps_the_promises(pipe)
    assert not any(node.obstacle for node in pipe._feed("train", None).plan.nodes)


@pytest.mark.parametrize("step", IN_CONFIGS)
def test_each_other_augmenter_keeps_the_promises(step):
    pipe = load(IN_CONFIGS[step][0], bindings=IN_CONFIGS[step][1:])
    assert f"augment.{step}()" in pipe.config_str()
    assert_keeps_the_promises(pipe)


def test_each_label_transform_keeps_the_promises():
    assert all(f"@{entry.name}()" in LABEL_STEPS for entry in built_in("label"))
    assert_keeps_the_promises(load("cifar10.gin", bindings=[LABEL_STEPS]))


@pytest.mark.parametrize("name", [entry.short_name for entry in built_in("mix")])
def test_each_mixer_keeps_the_promises_compiled_or_not(name, monkeypatch):
    pipe = load("cifar10.gin", f"mix/{name}.gin")
    assert_keeps_the_promises(pipe, replays=False)
    assert not any(node.obstacle for node in pipe._feed("train", None).plan.mixing.nodes)
    monkeypatch.setattr("ginfeed.program._obstacle", lambda *_: "this test wants it uncompiled")
    for field, rows in load("cifar10.gin", f"mix/{name}.gin").batch_at("train", 7).items():
        np.testing.assert_allclose(rows, pipe.batch_at("train", 7)[field], atol=1e-4)


@pytest.mark.parametrize("preset", sorted(set(PRESETS) - {files[0] for files in IN_CONFIGS.values()}))
def test_each_other_preset_gives_a_batch_and_saves_its_config(preset):
    pipe = load(preset)
    batch = pipe.batch_at("train", 0)
    assert batch["valid"].all() and batch["image"].std() > 0 and pipe.info("test").steps_per_epoch == 125
    for saved in (pipe.config_str(), pipe.to_config_dict()):
        assert ginfeed.load(bindings=saved).fingerprint == pipe.fingerprint


def refusal(preset, overlay):
    """The reason that a pair must be refused with, if it must."""
    name, is_dense = overlay.removesuffix(".gin").partition("/")[2], preset.startswith(("deeplab", "detection"))
    if name == "deeplab_autoaugment" and not preset.startswith("deeplab"):
        return "nothing reads BEFORE_CROP"
    if name in ("augmix", "stacked_randaugment") and preset == "simclr.gin":
        return "there are views already"
    if name == "augmix" and is_dense:
        return "moves in different ways"
    if name == "adaptive_mixup" and is_dense:
        return "needs one label"
    if "cutmix" in name and preset == "cifar10_standardized.gin":
        return "no height and width"
    is_blended = overlay.startswith("mix/") and (name != "cutmix" or preset == "detection.gin")
    return "cannot mix the field" if is_blended and is_dense else None


def distinct_presets():
    """Presets that differ only in their parameters or data take overlays alike."""
    by_steps = {}
    for preset in PRESETS:
        steps = load(preset).to_config_dict().Pipeline
        by_steps.setdefault(
            (steps.fields, tuple(s for s in steps.train if "scale()" not in s and "normal" not in s)), preset
        )
    return list(by_steps.values())


@pytest.mark.parametrize("overlay", OVERLAYS)
@pytest.mark.parametrize("preset", distinct_presets())
def test_each_overlay_fits_each_preset_or_is_refused_with_the_reason(preset, overlay, monkeypatch):
    monkeypatch.setattr("ginfeed.compiling.probed", list)  # only tracing can refuse, and probing takes longer
    if reason := refusal(preset, overlay):
        with pytest.raises(ginfeed.ConfigError, match=reason):
            load(preset, overlay).info("train")
    else:
        pipe = load(preset, overlay)
        assert pipe.info("train").element_spec["image"].shape.is_fully_defined()
        assert pipe.fingerprint != load(preset).fingerprint
