"""What tf.data service costs a batch, at the trainer and at a worker, beside computing it in the trainer.

python -m ginfeed.tools.benchmarks.service --photos=FOLDER

The folder holds train/CLASS/FILE photos. This starts a dispatcher and a worker, whose ports TensorFlow opens
on every network interface. It reads their CPU time from /proc, so it needs Linux.
"""

import contextlib
import itertools
import os
import pathlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence

from absl import flags

import ginfeed
from ginfeed.tools.commands.serve import CONSENT, READY, require_consent
from ginfeed.tools.support import console

_PHOTOS = flags.DEFINE_string("photos", None, "A folder of JPEG photos.", required=True)
_BATCH_SIZE = flags.DEFINE_integer("batch_size", 64, "Rows in one host's batch.", lower_bound=1)
_BATCHES = flags.DEFINE_integer("batches", 100, "How many a turn lasts.", lower_bound=1)
_ROUNDS = flags.DEFINE_integer("rounds", 3, "How many turns each side gets.", lower_bound=1)
_CONSENT = flags.DEFINE_bool(CONSENT, False, "Required, as for `ginfeed serve`.")

_DTYPES = {"float32": [], "bfloat16": ["DTYPE = 'bfloat16'"], "uint8": ["DTYPE = 'uint8'", "NORMALIZE = []"]}


def main(_: Sequence[str]) -> None:
    require_consent(_CONSENT.value)
    print(f"imagenet.gin, batches of {_BATCH_SIZE.value}. Medians; CPU is in milliseconds a batch.")
    print(f"{'':18}{'MB a batch':>12}{'images/s':>12}{'trainer CPU':>13}{'service CPU':>13}")
    for dtype, bindings in _DTYPES.items():
        pipe = ginfeed.load("imagenet.gin", data=_PHOTOS.value, batch_size=_BATCH_SIZE.value, bindings=bindings)
        megabytes = sum(rows.nbytes for rows in pipe.batch_at("train", 0).values()) / 1e6
        turns: dict[str, list[list[float]]] = {"local": [], "service": []}
        for _round in range(_ROUNDS.value):
            turns["local"].append(_turn(pipe, None, []))
            # New processes each time, so that none is still prefetching during the other side's turn.
            with _serve("dispatcher", "--port=0") as (dispatcher, address):  # noqa: SIM117
                with _serve("worker", f"--dispatcher={address}") as (worker, _address):
                    turns["service"].append(_turn(pipe, address, [dispatcher, worker]))
        for side, measured in turns.items():
            wall, ours, theirs = map(statistics.median, zip(*measured, strict=True))
            figures = f"{megabytes:12.1f}{_BATCH_SIZE.value / wall:12,.0f}{1e3 * ours:13.1f}{1e3 * theirs:13.1f}"
            print(f"{dtype:9}{side:9}{figures}", flush=True)


def _turn(pipe: "ginfeed.Pipeline", address: str | None, servers: Sequence[int]) -> list[float]:
    """Seconds a batch: on the wall, of this process's CPU, and of the servers'."""
    batches, readings = pipe.iterate("train", service=address), []
    for count in (_BATCHES.value // 5 + 1, _BATCHES.value):  # the first ones wait for compiling
        for _ in itertools.islice(batches, count):
            pass
        readings.append((time.perf_counter(), time.process_time(), sum(map(_cpu_seconds, servers))))
    return [(end - start) / _BATCHES.value for start, end in zip(*readings, strict=True)]


def _cpu_seconds(pid: int) -> float:
    user, system = pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def _serve(*arguments: str) -> Iterator[tuple[int, str]]:
    """Runs `ginfeed serve`, and gives the server's process id and address."""
    command = [sys.executable, "-m", "ginfeed.tools", "serve", *arguments, f"--{CONSENT}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            if not (ready := next((line for line in process.stdout or () if READY in line), None)):
                raise ginfeed.Error(f"`ginfeed serve {' '.join(arguments)}` did not start. Run it to see why.")
            yield process.pid, ready.split()[-1]
        finally:
            process.kill()


if __name__ == "__main__":
    console.run(main)
