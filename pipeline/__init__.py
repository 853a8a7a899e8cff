"""ginfeed: a batch is a pure function of (config, data, seed, step).

These are the public names. Start at `api.py`, for `load` and `Pipeline`.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from ginfeed import forks as _forks  # noqa: F401 (it must be there before any fork)
from ginfeed import quiet_start
from ginfeed.registry.core.catalog import augmenter, decoder, label_transform, mixer, order, schedule, selector, source
from ginfeed.registry.core.errors import ConfigError, DataError, Error
from ginfeed.trainer_config import current, make_input_fn

if "tensorflow" not in sys.modules:  # which reads this as it is imported
    os.environ.setdefault("GCS_READ_CACHE_BLOCK_SIZE_MB", "0")  # or each read from gs:// would fetch 64 MiB

if TYPE_CHECKING:
    from ginfeed import huggingface, testing  # noqa: F401 (the first is an extra, and so not in __all__)
    from ginfeed.api import Pipeline, load
    from ginfeed.registry.geometry.transforms import Affine, Crop, Flip, Pad, QuarterTurn, Resize
    from ginfeed.registry.sources.arrays import from_arrays
    from ginfeed.registry.sources.datasets import from_dataset
    from ginfeed.registry.sources.files import from_table
    from ginfeed.registry.steps.context import Context
    from ginfeed.registry.steps.source import Source, Split
    from ginfeed.registry.steps.step import Step
    from ginfeed.restoring import restore_boxes, restore_size
    from ginfeed.stitching import Stitcher
    from ginfeed.targets import to_targets

# These import TensorFlow, which takes seconds, so they load on first use.
_LAZY = {
    "api": ("Pipeline", "load"),
    "registry.steps.context": ("Context",),
    "registry.geometry.transforms": ("Affine", "Crop", "Flip", "Pad", "QuarterTurn", "Resize"),
    "registry.steps.source": ("Source", "Split"),
    "registry.sources.arrays": ("from_arrays",),
    "registry.sources.datasets": ("from_dataset",),
    "registry.sources.files": ("from_table",),
    "registry.steps.step": ("Step",),
    "restoring": ("restore_boxes", "restore_size"),
    "stitching": ("Stitcher",),
    "targets": ("to_targets",),
}

__all__ = [
    "Affine", "ConfigError", "Context", "Crop", "DataError", "Error", "Flip", "Pad", "Pipeline", "QuarterTurn",
    "Resize", "Source", "Split", "Step", "Stitcher", "augmenter", "current", "decoder", "from_arrays", "from_dataset",
    "from_table", "label_transform", "load", "make_input_fn", "mixer", "order", "restore_boxes", "restore_size",
    "schedule", "selector", "source", "testing", "to_targets",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in ("testing", "huggingface"):
        quiet_start.import_tensorflow()
        return importlib.import_module(f"ginfeed.{name}")
    for module, names in _LAZY.items():
        if name in names:
            quiet_start.import_tensorflow()
            return getattr(importlib.import_module(f"ginfeed.{module}"), name)
    raise AttributeError(f"module 'ginfeed' has no attribute '{name}'")


def __dir__() -> list[str]:
    return list(__all__)
