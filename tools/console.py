"""What every command needs of the terminal: no TensorFlow noise, and no traceback for a user's mistake."""

import os
import sys
import tempfile
from collections.abc import Callable, Sequence

from absl import app

import ginfeed


def import_tensorflow_quietly() -> None:
    """Some of its notices come before it reads any setting, and go straight to the file descriptor."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    terminal = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            import tensorflow as tf

            tf.config.list_physical_devices()
            tf.function(tf.negative, jit_compile=True, autograph=False)(tf.zeros([]))
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)


def run(main: Callable[[Sequence[str]], None]) -> None:
    def guarded(arguments: Sequence[str]) -> None:
        import_tensorflow_quietly()
        try:
            main(arguments[1:])
        except ginfeed.Error as error:
            sys.exit(f"{type(error).__name__}: {error}")

    app.run(guarded)
