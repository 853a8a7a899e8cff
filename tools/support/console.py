"""What every command needs of the terminal: no TensorFlow noise, and no traceback for a user's mistake."""

import contextlib
import functools
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence

from absl import app

import ginfeed
from ginfeed import quiet_start
from ginfeed.registry.core.text import printable_lines

_INTERRUPTED = 130  # as shells report Ctrl-C


@contextlib.contextmanager
def captured_stderr() -> Iterator[io.StringIO]:
    """What native code writes during the block, and TensorFlow's log stays off after it."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with quiet_start.captured_stderr() as captured:
        yield captured


@functools.cache
def import_tensorflow_quietly() -> None:
    """Imports TensorFlow and starts its CPU and XLA, without the log lines that each prints.

    The GPUs stay hidden, or it would take the memory of a job that runs on them.
    """
    with captured_stderr():
        import tensorflow as tf

        with contextlib.suppress(RuntimeError):  # a program that calls a command may have started it
            tf.config.set_visible_devices([], "GPU")
        tf.function(tf.negative, jit_compile=True, autograph=False)(tf.zeros([]))


def exit_status(command: Callable[[], int | None]) -> int:
    """Runs a command and returns its exit status. A user's mistake becomes a message on stderr."""
    try:
        return command() or 0
    except BrokenPipeError:  # `| head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ginfeed.Error, OSError) as error:
        public = [kind for kind in (ginfeed.ConfigError, ginfeed.DataError, type(error)) if isinstance(error, kind)]
        print(printable_lines(f"{public[0].__name__}: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED


def run(main: Callable[[Sequence[str]], None]) -> None:
    """Runs a script that has global absl flags, with its positional arguments, and exits."""

    def guarded(arguments: Sequence[str]) -> int:
        import_tensorflow_quietly()
        return exit_status(lambda: main(arguments[1:]))

    app.run(guarded)
