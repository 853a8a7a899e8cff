"""ginfeed, the published tf.data recipes and other loaders, taking turns on the same files and cores. Linux only.

python -m ginfeed.tools.benchmarks.speed --cifar=FOLDER --photos=FOLDER [--environments=FOLDER --install] [ROW ...]

Each folder of data holds train/CLASS/FILE: JPEGs of 32 by 32 pixels in the first, and JPEG photos in the second.
--baseline=PYTHON adds the ginfeed that another environment holds, such as the last release.
"""

import contextlib
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from absl import app, flags

from ginfeed.registry.core.errors import ConfigError, DataError, suggest
from ginfeed.tools.benchmarks import chart, contestants, results, rows
from ginfeed.tools.benchmarks.contestants import BASELINE, CONTESTANTS, FLOOR, OURS
from ginfeed.tools.benchmarks.peers.job import Job
from ginfeed.tools.benchmarks.process import ContestantError, Process, UnsupportedConfigError
from ginfeed.tools.benchmarks.results import Result
from ginfeed.tools.benchmarks.rows import ROWS
from ginfeed.tools.support import console

_DATA = {
    "cifar": flags.DEFINE_string("cifar", None, "A folder of CIFAR-sized JPEGs."),
    "photos": flags.DEFINE_string("photos", None, "A folder of JPEG photos."),
}
_ENVIRONMENTS = flags.DEFINE_string("environments", ".peers", "The folder of the peers' virtual environments.")
_INSTALL = flags.DEFINE_bool("install", False, "Install the peers that are missing, with pip. All take about 24 GB.")
_ONLY = flags.DEFINE_list("only", list(CONTESTANTS), "The contestants to run.")
_BASELINE = flags.DEFINE_string("baseline", None, "The Python of another installed ginfeed, to run beside this one.")
_STARTS = flags.DEFINE_integer("starts", 3, "New processes that time ginfeed's first batch.", lower_bound=1)
_CORES = flags.DEFINE_integer("cores", None, "How many cores to use. By default, all.", lower_bound=1)
_WORKERS = flags.DEFINE_integer("workers", None, "A peer's workers. By default, one for each core.", lower_bound=1)
_ROUNDS = flags.DEFINE_integer("rounds", 5, "How many turns each contestant gets.", lower_bound=1)
_SECONDS = flags.DEFINE_float("seconds", 1.5, "The least time for which a turn is timed.", lower_bound=0)
_CHART = flags.DEFINE_string("chart", "speed.png", "Where to save the chart, which needs matplotlib. Empty for none.")
_MARKDOWN = flags.DEFINE_bool("markdown", False, "Print the tables as Markdown.")

_FAR_STEP = 10**9


def main(arguments: Sequence[str]) -> int:
    _check_names(arguments, ROWS, "row")
    _check_names(_ONLY.value, CONTESTANTS, "contestant")
    if _BASELINE.value and not shutil.which(_BASELINE.value):
        raise ConfigError(f"--baseline: {_BASELINE.value} is no program. Give an environment's bin/python.")
    if _CHART.value:
        chart.require_matplotlib()
    folders = {row: _folder(row) for row in arguments or ROWS}
    for name in _ONLY.value:
        if (
            _INSTALL.value
            and CONTESTANTS[name].requirements
            and not contestants.python_of(name, Path(_ENVIRONMENTS.value))
        ):
            contestants.install(name, Path(_ENVIRONMENTS.value))
    cores, measured = _pin_to_cores(_CORES.value), {}
    caption = f"Images a second on {cores} core{'s' if cores > 1 else ''}"
    print(f"{caption}, in {_ROUNDS.value} rounds.\n{results.LEGEND}", flush=True)
    for row, folder in folders.items():
        title, batch_size = ROWS[row].title, ROWS[row].batch_size
        print(f"\n{'### ' if _MARKDOWN.value else ''}{title} ({row}, batches of {batch_size})\n", flush=True)
        with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as cleanup:
            job = Job(folder=folder, scratch=scratch, batch_size=batch_size, workers=_WORKERS.value or cores)
            measured[title] = _Comparison(row, rows.prepare(row, job), cleanup).run()
    if _CHART.value:
        image = chart.draw(f"{caption}: the median turn, and a line from the slowest to the fastest", measured)
        image.save(_CHART.value)
        print(f"\nThe chart is in {_CHART.value}.")
    return int(any(result.failed for row in measured.values() for result in row.values()))


class _Comparison:
    """Measures one row. All its contestants stay alive, and take turns while the others are stopped."""

    def __init__(self, row: str, job: Job, cleanup: contextlib.ExitStack) -> None:
        self._row, self._job, self._cleanup = row, job, cleanup
        names = [name for name in _ONLY.value if name != BASELINE] + ([BASELINE] if _BASELINE.value else [])
        self._results = {name: Result() for name in CONTESTANTS if name in names and CONTESTANTS[name].runs(row)}
        self._running: dict[str, Process] = {}
        self._notes: dict[str, str] = {}

    def run(self) -> dict[str, Result]:
        for name in list(self._results):
            with self._dropping_on_error(name):
                self._start(name)
        for name in [OURS, BASELINE] * (_STARTS.value - 1):  # one start alone is noisy
            if name in self._running:
                with self._dropping_on_error(name):
                    self._running[name].close()
                    self._start(name)
        for _ in range(_ROUNDS.value):
            for name, process in list(self._running.items()):
                with self._dropping_on_error(name):
                    self._results[name].turns.append(process.turn(_SECONDS.value))
                    self._results[name].peak_bytes = process.peak_bytes
        self._report()
        return self._results

    def _report(self) -> None:
        print(results.table(self._results, self._results.get(OURS), _MARKDOWN.value), end="\n\n", flush=True)
        for name, note in self._notes.items():
            print(f"{name}: {note}")
        if OURS in self._running and BASELINE in self._running:
            print(results.against_baseline(self._results[OURS], self._results[BASELINE]))
        if OURS in self._running:
            with self._dropping_on_error(OURS):
                near, far = (self._running[OURS].start(step).seconds for step in (0, _FAR_STEP))
                print(f"A further ginfeed stream starts in {near:.2f} s at step 0, and {far:.2f} s at step 10^9.")

    def _start(self, name: str) -> None:
        python = _BASELINE.value if name == BASELINE else contestants.python_of(name, Path(_ENVIRONMENTS.value))
        if not python:
            self._results[name].problem = "not installed"
            return
        process = self._running[name] = Process(python, CONTESTANTS[name], self._row, self._job)
        self._cleanup.callback(process.close)
        start = process.start()
        self._results[name].starts.append(start.seconds)
        if start.about:
            self._notes[name] = start.about
        if name != FLOOR and not ROWS[self._row].accepts(start.arrays):
            raise ContestantError(f"its batch holds {start.arrays}, which does not fit {ROWS[self._row]}")

    @contextlib.contextmanager
    def _dropping_on_error(self, name: str) -> Iterator[None]:
        try:
            yield
        except ContestantError as error:
            self._running.pop(name).close()
            if name == BASELINE and isinstance(error, UnsupportedConfigError):
                del self._results[name]
                self._notes[name] = "It does not take this row's config, and is left out."
            else:
                self._results[name].failed, self._results[name].problem = True, "failed"
                print(f"{name} failed on {self._row}: {error}\n", file=sys.stderr)


def _check_names(names: Sequence[str], known: Collection[str], kind: str) -> None:
    for name in names:
        if name not in known:
            raise ConfigError(f"There is no {kind} '{name}'. {suggest(name, known, f'{kind}s')}")


def _folder(row: str) -> str:
    flag = _DATA[ROWS[row].data]
    if not flag.value:
        raise ConfigError(f"The row '{row}' needs --{flag.name}=FOLDER. Give it, or name the rows to run.")
    if not any(Path(flag.value).glob("train/*/*")):
        raise DataError(f"--{flag.name}: {flag.value} holds no train/CLASS/FILE.")
    return os.path.abspath(flag.value)


def _pin_to_cores(cores: int | None) -> int:
    """Restricts this process, and all that it starts, to some cores, and returns their number."""
    allowed = sorted(os.sched_getaffinity(0))
    if cores and cores > len(allowed):
        raise ConfigError(f"--cores={cores} is more than the {len(allowed)} that this process may use.")
    os.sched_setaffinity(0, allowed[:cores])
    return len(allowed[:cores])


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    app.run(lambda arguments: console.exit_status(lambda: main(arguments[1:])))
