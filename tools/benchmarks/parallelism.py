"""Memory over many steps, and what each row costs in Python calls and in waits, on this host and on a large one.

python -m ginfeed.tools.benchmarks.parallelism --photos=FOLDER [--cores=96] [--batch_size=1024] [GIN_FILE ...]

The large host is simulated: ginfeed is told that many cores, and its threads share the real ones.
So it shows what they hold in memory, and not their speed. Each line comes from a new process. Linux only.
"""

import collections
import contextlib
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from types import FrameType
from unittest import mock

from absl import app, flags, logging

import ginfeed
from ginfeed.tools.benchmarks.process import own_memory
from ginfeed.tools.support import console

_PHOTOS = flags.DEFINE_string("photos", None, "A folder of JPEG photos, or any other data.")
_CORES = flags.DEFINE_integer("cores", 96, "The large host's cores.", lower_bound=1)
_BATCH_SIZE = flags.DEFINE_integer("batch_size", 1024, "The large batch. The small one is an eighth.", lower_bound=8)
_STEPS = flags.DEFINE_integer("steps", 40, "How many batches to take.", lower_bound=4)
_MEASURE = flags.DEFINE_list("measure", None, "Measure these cores and this batch size alone, in this process.")

_LEGEND = """\
Resident MB: the most in each quarter of the steps, taken as fast as they come; then once the consumer has stalled
and the stream is idle; and the peak. Calls are Python's, for each batch: by the consumer, and back from
TensorFlow. Waits are voluntary context switches for each row, as when a thread meets a held lock or has no work."""
_COLUMNS = ["cores", "batch", "batch MB", "1st", "2nd", "3rd", "4th", "stalled", "peak", "calls", "callbacks", "waits"]
_POLL_SECONDS, _IDLE_SHARE = 1.0, 0.05  # of one core


def main(arguments: Sequence[str]) -> None:
    if not _PHOTOS.value:
        raise ginfeed.ConfigError("Say what to read, with --photos=FOLDER.")
    if _MEASURE.value:
        cores, batch_size = map(int, _MEASURE.value)
        _print_line(_measure(arguments or ["imagenet.gin"], cores, batch_size))
        return
    print(_LEGEND, end="\n\n")
    _print_line(_COLUMNS)
    real, large = len(os.sched_getaffinity(0)), _BATCH_SIZE.value
    for cores, batch_size in ((real, large // 8), (real, large), (_CORES.value, large)):
        command = ["-m", "ginfeed.tools.benchmarks.parallelism", *sys.argv[1:], f"--measure={cores},{batch_size}"]
        if status := subprocess.run([sys.executable, *command]).returncode:
            raise ginfeed.DataError(f"The run with {cores} cores and batches of {batch_size} ended with {status}.")


@contextlib.contextmanager
def python_calls() -> Iterator[collections.Counter[str]]:
    """Counts this thread's `calls` of Python functions, and the `callbacks` that any thread of TensorFlow makes."""
    from tensorflow.python.ops.script_ops import FuncRegistry  # every callback goes through it

    counts, call_back = collections.Counter[str](), FuncRegistry.__call__

    def counted(*arguments: object) -> object:
        counts["callbacks"] += 1
        return call_back(*arguments)

    def profile(frame: FrameType, event: str, argument: object) -> None:
        counts["calls"] += event == "call"

    with mock.patch.object(FuncRegistry, "__call__", counted):
        sys.setprofile(profile)
        try:
            yield counts
        finally:
            sys.setprofile(None)


def _measure(gin_files: Sequence[str], cores: int, batch_size: int) -> list[str]:
    os.environ["GINFEED_THREADS"] = str(cores)
    console.import_tensorflow_quietly()
    logging.set_verbosity(logging.WARNING)
    batches = ginfeed.load(*gin_files, data=_PHOTOS.value, batch_size=batch_size).iterate("train")
    batch_bytes = sum(field.nbytes for field in next(batches).values())

    steps, resident = _STEPS.value // 4 * 4, []
    calls, waits = collections.Counter[str](), -_waits()
    for _ in range(steps):
        with python_calls() as counted:
            next(batches)
        calls += counted
        resident.append(own_memory("VmRSS"))
    waits += _waits()
    _wait_until_idle()

    quarters = [max(resident[first : first + steps // 4]) for first in range(0, steps, steps // 4)]
    megabytes = [size / 1e6 for size in (batch_bytes, *quarters, own_memory("VmRSS"), own_memory("VmHWM"))]
    counts = cores, batch_size, *megabytes, calls["calls"] / steps, calls["callbacks"] / steps
    return [*(f"{count:,.0f}" for count in counts), f"{waits / steps / batch_size:.2f}"]


def _waits() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw


def _wait_until_idle() -> None:
    """Returns once the stream has stopped prefetching."""
    while True:
        before = time.process_time()
        time.sleep(_POLL_SECONDS)
        if time.process_time() - before < _IDLE_SHARE * _POLL_SECONDS:
            return


def _print_line(cells: Sequence[str]) -> None:
    print("".join(cell.rjust(10) for cell in cells), flush=True)


if __name__ == "__main__":
    # Not `console.run`: TensorFlow must not start before it is told the cores.
    app.run(lambda arguments: console.exit_status(lambda: main(arguments[1:])))
