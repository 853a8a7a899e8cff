"""Imports TensorFlow so that it prints nothing, for a program that did not ask for TensorFlow."""

import contextlib
import importlib
import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator

_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
_SET_BY_JAX = "1"  # as it is imported
# TensorFlow prints these before it reads the level.
_EARLY_NOTICE = re.compile(r"^(WARNING: All log messages before absl|I0000 ).*\n", re.MULTILINE)


def import_tensorflow() -> None:
    """A level that the user has set, and a TensorFlow that they have imported, stay as they are."""
    before = os.environ.get(_LEVEL)
    is_users = before is not None and not (before == _SET_BY_JAX and "jax" in sys.modules)
    if "tensorflow" in sys.modules or is_users:
        return
    os.environ[_LEVEL] = "3"
    printed = io.StringIO()
    try:
        with captured_stderr() as printed:
            importlib.import_module("tensorflow")
    finally:
        print(_EARLY_NOTICE.sub("", printed.getvalue()), end="", file=sys.stderr)
        # JAX and child processes read it too.
        if before or "jax" in sys.modules:
            os.environ[_LEVEL] = _SET_BY_JAX
        else:
            del os.environ[_LEVEL]


@contextlib.contextmanager
def captured_stderr() -> Iterator[io.StringIO]:
    """Redirects file descriptor 2, which native code writes to. The result holds the text once the block ends."""
    terminal, captured = os.dup(2), io.StringIO()
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield captured
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)
            sink.seek(0)
            captured.write(sink.read().decode(errors="replace"))
