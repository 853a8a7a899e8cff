import functools
import gc
import os
import signal

import hypothesis
import pytest

import ginfeed

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # OpenMP's threads spin while they wait, and no core is to spare
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # it would ask the network for its latest version
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with Ctrl-C ignored

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("quick")

# The files that take longest, in the order in which they start. Short ones come last, so that no core idles at the end.
LONGEST = (
    "released every_step docs presets lost_pictures install service disk_cache native_path huggingface trainers "
    "stream clip every_parameter stalls mask_checks mixture recipes contract serving lightning long_runs hosts "
    "boxes_in_mixers box_checks tiles alignment quiet_start golden pack adapters deeplab bad_records shapes "
    "channels_first scales restoring check plan explain random_steps image_files cache_files editing"
).split()


def pytest_collection_modifyitems(items):
    ranks = {f"test_{name}.py": rank for rank, name in enumerate(LONGEST)}
    items.sort(key=lambda item: ranks.get(item.path.name, len(ranks)))
    gc.freeze()  # or each collection would walk all of TensorFlow's modules
    gc.set_threshold(50_000)  # tracing makes many objects, and little garbage


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["GINFEED_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def pin(monkeypatch):
    """`pin(top=2)` makes every draw named 'top' give 2. A value may also be a function of `ctx`."""
    import tensorflow as tf  # not at the top, or the process that only hands out the tests would load it too
    from step_support import DRAWS

    pinned = {}

    def draw_or_pinned(ctx, draw, name, *arguments, **keywords):
        drawn = draw(ctx, name, *arguments, **keywords)
        if name not in pinned:
            return drawn
        value = pinned[name](ctx) if callable(pinned[name]) else pinned[name]
        return tf.broadcast_to(tf.cast(value, drawn.dtype), drawn.shape)

    for method in DRAWS:
        replacement = functools.partialmethod(draw_or_pinned, getattr(ginfeed.Context, method))
        monkeypatch.setattr(ginfeed.Context, method, replacement)
    return pinned.update


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A stand-in for S3."""
    import store_support

    yield from store_support.serve(tmp_path_factory.mktemp("store"))
