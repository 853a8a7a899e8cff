"""Tells a bad record from a fault of the machine, and words the cause of either."""

import contextlib
import re
from collections.abc import Iterator

import tensorflow as tf

from ginfeed.registry.core.errors import MACHINE_ERRNOS, DataError, Error, MachineError

# What reading an example can raise. TensorFlow raises UnicodeDecodeError in place of an error that quotes other bytes.
FAILURES = (DataError, tf.errors.OpError, UnicodeDecodeError, MemoryError)
RESUME = "No record is at fault. Once that is mended, go on from this step."

_MACHINE_ERRORS = (
    MemoryError,
    ConnectionError,
    TimeoutError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.InternalError,
    tf.errors.ResourceExhaustedError,
    tf.errors.UnauthenticatedError,
    tf.errors.UnavailableError,
)
# PyTorch and OpenCV have no error type for it.
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|Insufficient memory|std::bad_alloc")
_ABOUT_THE_GRAPH = re.compile(
    r"\{\{.*?\}\}|\[\[.*?\]\]|(?s:\[Op:.*|Expected .*? to be true\. Summarized data:)|Graph execution error:"
    r"|Detected at node .*(?:\n+(?:  .*|<stack traces unavailable>))*"
)
_MAX_MESSAGE = 1000  # characters; TensorFlow may quote a whole record


def raise_if_machine_fault(error: BaseException) -> None:
    """Raises a `MachineError` if the error says nothing about the record, as when memory has run out."""
    if isinstance(error, MachineError):
        raise error
    if _is_machine_fault(error):
        raise MachineError(f"Reading failed with {type(error).__name__}: {plain_message(error)}\n{RESUME}") from error


def _is_machine_fault(error: object) -> bool:
    if not isinstance(error, BaseException):
        return False
    if isinstance(error, _MACHINE_ERRORS) or (isinstance(error, OSError) and error.errno in MACHINE_ERRNOS):
        return True
    may_quote_data = isinstance(error, (OSError, ValueError, LookupError, *FAILURES))
    if not may_quote_data and _OUT_OF_MEMORY.search(str(error)):
        return True
    return _is_machine_fault(error.__cause__ or getattr(error, "reason", None))  # urllib wraps errors in the latter


def cause_of(error: BaseException) -> str:
    """Why a record is bad, from the error that it raised. If that is the machine's fault, this raises."""
    raise_if_machine_fault(error)
    return plain_message(error)


@contextlib.contextmanager
def skipping_bad_record() -> Iterator[None]:
    """Leaves the block if its record is bad, which is reported when its turn in the stream comes."""
    try:
        yield
    except FAILURES as error:
        raise_if_machine_fault(error)


@contextlib.contextmanager
def running_user_code() -> Iterator[None]:
    """Outside a graph, TensorFlow passes on whatever a plugin's Python raises. Here that becomes a `DataError`."""
    try:
        yield
    except (Error, *FAILURES):
        raise
    except Exception as error:
        if not tf.executing_eagerly():
            raise
        raise_if_machine_fault(error)
        raise DataError(f"reading it failed with {type(error).__name__}: {error}") from error


def plain_message(error: BaseException) -> str:
    """An error's message. TensorFlow's lose the names of its nodes, and where they were traced."""
    if isinstance(error, tf.errors.OpError):
        message = error.message
    elif isinstance(error, UnicodeDecodeError):
        message = bytes(error.object).decode(errors="backslashreplace")
    else:
        return str(error)
    message = _ABOUT_THE_GRAPH.sub("", message).partition("Traceback")[0]
    message = re.sub(r"assertion failed: \[(.*)\]", r"\1", message)
    message = re.sub(r"""\bb(['"])(.*?)(?<!\\)\1""", r"\2", message).replace("\\'", "'")
    message = " ".join(message.split())
    return message if len(message) <= _MAX_MESSAGE else f"{message[:_MAX_MESSAGE]}..."
