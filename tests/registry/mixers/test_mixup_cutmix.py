import numpy as np
import pytest
import tensorflow as tf
from scipy import stats
from step_support import SURPRISE, assert_close, eagerly

import ginfeed
from support import arrays, joined, noise, take, through

CLASSES = 3
PAIR = noise(2, 8, 12)
ONE_HOT = np.eye(CLASSES)[[2, 0]]


def mixed(mixer, *lines, inputs=None):
    return eagerly("", f"MIX = @mix.{mixer}()", *lines, image=PAIR, label=[2, 0], inputs=inputs)


def blended(rows, shares):
    return [shares[0] * rows[0] + (1 - shares[0]) * rows[1], shares[1] * rows[1] + (1 - shares[1]) * rows[0]]


def assert_blended(rows, shares, labels=ONE_HOT):
    assert_close(rows["image"], blended(PAIR, shares), atol=1e-4)
    assert_close(rows["label"], blended(labels, shares), atol=1e-6)


def assert_pasted(rows, labels=ONE_HOT):
    """Boxes of 4 by 6 pixels around (1, 6) and (4, 10), which the border clips to 18 and 20 of the 96 pixels."""
    expected = PAIR.copy()
    expected[0, :3, 3:9], expected[1, 2:6, 7:] = PAIR[1, :3, 3:9], PAIR[0, 2:6, 7:]
    assert_close(rows["image"], expected)
    assert_close(rows["label"], blended(labels, [78 / 96, 76 / 96]), atol=1e-6)


def test_mixup_matches_numpy(pin):
    pin(share=[0.3, 0.8])
    assert_blended(mixed("mixup"), [0.7, 0.8])
    assert_blended(mixed("mixup", "mixup.fold = False"), [0.3, 0.8])


def test_cutmix_matches_numpy(pin):
    pin(share=0.74, centre_y=[1, 4], centre_x=[6, 10])
    assert_pasted(mixed("cutmix"))


def test_mixup_cutmix_matches_numpy(pin):
    smoothed = 0.9 * ONE_HOT + 0.1 / CLASSES
    pin(share=0.74, centre_y=[1, 4], centre_x=[6, 10])
    assert_pasted(mixed("mixup_cutmix", "mixup_cutmix.switch_probability = 1"), smoothed)
    pin(share=[0.3, 0.8])
    assert_blended(mixed("mixup_cutmix", "mixup_cutmix.switch_probability = 0"), [0.3, 0.8], smoothed)
    assert_blended(mixed("mixup_cutmix", "mixup_cutmix.probability = 0"), [1.0, 1.0], smoothed)


def test_adaptive_mixup_matches_numpy(pin):
    pin(share=0.3)
    table = tf.constant([[1.0, 1.0, 0.5]])  # only class 2 is mixed
    assert_blended(mixed("adaptive_mixup", inputs={"mixup_table": table}), [0.7, 1.0])


def mixing(overlay, *lines, batch_size=2000):
    """Class c is all channel c, so an image's mean colour is the share of each class in its pixels."""
    colors = np.eye(CLASSES, dtype=np.uint8)[:, None, None] * np.ones([12, 20, 1], np.uint8)
    data = ginfeed.from_arrays(train={"image": colors, "label": np.arange(CLASSES)})
    lines = ["Pipeline.order = @order.sequential()", *lines]
    return ginfeed.load(f"mix/{overlay}.gin", data=data, batch_size=batch_size, bindings=lines)


def own_shares(batch, smoothing=0.0):
    assert batch["label"].dtype == np.float32
    shares = batch["image"].astype(float).mean((-3, -2))
    np.testing.assert_allclose(batch["label"], shares * (1 - smoothing) + smoothing / CLASSES, atol=1e-5)
    return shares[np.arange(len(shares)), ..., batch["index"]]


@pytest.mark.slow
@pytest.mark.parametrize("fold", [False, True])
def test_mixup_draws_beta_and_labels_equal_the_pixels_shares(fold):
    shares = own_shares(mixing("mixup", "mixup.alpha = 0.7", f"mixup.fold = {fold}").batch_at("train", 0))
    cdf = stats.beta(0.7, 0.7).cdf
    assert stats.kstest(shares, (lambda x: 2 * cdf(x) - 1) if fold else cdf).pvalue > SURPRISE


@pytest.mark.slow
def test_a_batch_can_have_one_share():
    pipe = mixing("mixup", "mixup.per = 'batch'", "mixup.alpha = 2", batch_size=6)
    batches = take(pipe, 2)
    assert [np.ptp(own_shares(batch)) for batch in batches] == [0, 0] and len(set(own_shares(joined(batches)))) == 2


@pytest.mark.slow
def test_cutmix_labels_count_the_pixels_that_were_pasted():
    random = np.random.RandomState(0)
    ratio, expected = np.sqrt(1 - random.rand(4000)), 1.0
    for side in (12, 20):
        half, centre = (ratio * side).astype(int) // 2, random.randint(side, size=4000)
        expected = expected * (np.minimum(centre + half, side) - np.maximum(centre - half, 0))
    shares = own_shares(mixing("cutmix", "Pipeline.train = @augment.views()").batch_at("train", 0))
    assert shares.shape == (2000, 2)
    assert stats.ks_2samp(np.rint(240 * (1 - shares.ravel())), expected).pvalue > SURPRISE


@pytest.mark.slow
def test_mixup_cutmix_decides_once_a_batch():
    pipe = mixing(
        "mixup_cutmix", "mixup_cutmix.probability = 0.8", "mixup_cutmix.switch_probability = 0.25", batch_size=16
    )
    batches = take(pipe, 600)
    own_shares(joined(batches), smoothing=0.1)
    blends = [(batch["image"] % 1 != 0).any((1, 2, 3)).mean() for batch in batches]
    assert all(share == 0 or share > 0.8 for share in blends)
    kinds = [2 if share else int((own_shares(b, 0.1) < 1).any()) for share, b in zip(blends, batches, strict=True)]
    assert stats.chisquare(np.bincount(kinds), [120, 120, 360]).pvalue > SURPRISE


@pytest.mark.slow
def test_adaptive_mixup_takes_its_table_without_tracing_again(monkeypatch):
    pipe = mixing("adaptive_mixup", "adaptive_mixup.ensemble_size = 2", batch_size=1500)
    assert (own_shares(pipe.batch_at("train", 0)) == 1).all()
    monkeypatch.setattr("ginfeed.compiler.xla._looped", None)  # tracing the compiled loop again would fail
    table = tf.Variable(np.ones([2, CLASSES], np.float32))
    input_fn = pipe.make_input_fn("train", inputs={"mixup_table": table})
    table[1, 2].assign(0.6)
    batch = {name: rows.numpy() for name, rows in next(iter(input_fn())).items()}
    shares, mixes = own_shares(batch), batch["index"] == 2
    assert (shares[:, 0] == 1).all() and (shares[~mixes] == 1).all()
    assert stats.kstest(shares[mixes, 1], lambda x: 2 * stats.beta(0.6, 0.6).cdf(x) - 1).pvalue > SURPRISE
    with pytest.raises(ginfeed.ConfigError, match=r"must have the shape \(2, 3\)"):
        pipe.iterate("train", inputs={"mixup_table": np.ones([2, 10])})


@pytest.mark.slow
def test_a_bad_record_never_mixes_into_its_partner():
    lines = ["MIX = @mix.mixup()", "ON_ERROR = 'mask'", "NUM_CLASSES = 3", "DTYPE = 'bfloat16'"]
    batch = through("", *lines, image=noise(5), label=[0, 9, 1, 2, 0])
    assert batch["valid"].tolist() == [True, False, True, True, True]
    assert batch["label"].dtype == np.float32  # DTYPE is for images only
    np.testing.assert_array_equal(batch["image"][:2].astype(float), [noise(5)[0], 0 * noise(5)[1]])
    np.testing.assert_allclose(batch["label"][:2], [[1, 0, 0], [0, 0, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("files", "line", "message"),
    [
        (["augment/augmix.gin", "mix/mixup.gin"], "mixup.per = 'batch'", "does not go with views"),
        (
            ["augment/augmix.gin", "mix/adaptive_mixup.gin"],
            "adaptive_mixup.ensemble_size = 3",
            "each member needs a view",
        ),
        (["mix/mixup_cutmix.gin"], "mixup_cutmix.mixup_alpha = 0\nmixup_cutmix.cutmix_alpha = 0", "both 0"),
        (["mix/mixup.gin"], "mixup.alpha = -1", "above 0"),
    ],
)
def test_what_cannot_work_is_refused(files, line, message):
    with pytest.raises(ginfeed.ConfigError, match=message):
        ginfeed.load("cifar10.gin", *files, data=arrays(), bindings=line).info("train")
