"""The native kernels: a C++ library of TensorFlow ops, and the choice between it and their TensorFlow twins.

Every op is written with `op.h`. The pass that writes a row starts at `render.cc`, the edits that it runs first at
`edits.h`, and the JPEG decoder at `jpeg.cc`.
"""

import functools
import importlib.util
import logging
import os
from types import ModuleType

import tensorflow as tf

from ginfeed.registry.core import cluster
from ginfeed.registry.core.errors import ConfigError

OP_PREFIX = "Ginfeed"
# Up to this many values an image, one compiled loop over the batch is faster than an op for each image.
SMALL_IMAGE = 32_768
TINY_IMAGE = 8_192  # the same, for kernels with a slow twin

_BUILD = (
    "To build them, install a C++17 compiler such as g++. Then install ginfeed from source again, giving pip "
    "--force-reinstall --no-deps --no-cache-dir, and -v to see the compiler's errors."
)

_log = logging.getLogger("ginfeed")


@functools.cache
def library() -> ModuleType | str:
    """The ops, whatever GINFEED_KERNELS says, or else why they do not load."""
    spec = importlib.util.find_spec(f"{__name__}._kernels")
    if spec is None:
        return "the native kernels were not built"
    try:
        loaded = tf.load_op_library(spec.origin)
    except tf.errors.OpError as error:
        return f"the native kernels do not load ({error.message})"
    has_ops = any(name.startswith(OP_PREFIX) for name in vars(loaded))
    return loaded if has_ops else "the native kernels did not find TensorFlow's C API"


def enabled() -> bool:
    """Whether the native kernels do the pixel work."""
    choice = os.environ.get("GINFEED_KERNELS", "")
    if choice not in ("", "native", "tensorflow"):
        raise ConfigError(f"GINFEED_KERNELS is {choice!r}. Set it to 'native' or 'tensorflow', or unset it.")
    if choice == "native" and isinstance(problem := library(), str):
        raise ConfigError(f"GINFEED_KERNELS is 'native', but {problem}. {_BUILD} Or unset it.")
    is_wanted = choice == "native" or not (choice or cluster.remote_jobs())
    return is_wanted and not cluster.is_exporting() and not isinstance(library(), str)


def ops() -> ModuleType:
    """The ops, for a caller that has asked `enabled` or `suits`."""
    if isinstance(loaded := library(), str):
        raise ConfigError(f"{loaded.capitalize()}. {_BUILD}")
    return loaded


def suits(image: tf.Tensor, has_slow_twin: bool = False) -> bool:
    """Whether a kernel should take its native op for this image. If not, it takes its twin, which XLA can compile."""
    count, small = image.shape.num_elements(), min(SMALL_IMAGE, TINY_IMAGE) if has_slow_twin else SMALL_IMAGE
    return enabled() and (count is None or count > small) and not tf.__internal__.get_enclosing_xla_context()


def summary() -> str:
    """Which kernels run, and how to get the others."""
    if enabled():
        return "Kernels: native. GINFEED_KERNELS=tensorflow runs plain TensorFlow ops instead."
    if isinstance(problem := library(), str):
        return f"Kernels: tensorflow, which is slower, since {problem}. {_BUILD}"
    if not os.environ.get("GINFEED_KERNELS"):
        return "Kernels: tensorflow, which is slower, for remote hosts. If they load ours, set GINFEED_KERNELS=native."
    return "Kernels: tensorflow, as GINFEED_KERNELS says. Unset it for the faster native kernels."


def announce() -> None:
    """Logs the summary once. It is a warning only if the user did not choose the slower kernels."""
    _log_once(logging.INFO if enabled() or os.environ.get("GINFEED_KERNELS") else logging.WARNING, summary())


@functools.cache
def _log_once(level: int, message: str) -> None:
    _log.log(level, "%s", message)
