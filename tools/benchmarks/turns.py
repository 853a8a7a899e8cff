"""Compares rates by letting the contestants take turns, so that a machine's changing speed affects all alike."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping

from absl import flags

ROUNDS = flags.DEFINE_integer("rounds", 5, "How many turns each row gets.", lower_bound=1)
SECONDS = flags.DEFINE_float("seconds", 2, "How long a turn lasts.")


def rate_of(counts: Iterator[float], warm_up: int = 4) -> float:
    """The sum of `counts` in a second. The first few, which may have been prefetched, are left out."""
    for _ in range(warm_up):
        next(counts)
    began, total = time.perf_counter(), 0.0
    while time.perf_counter() - began < SECONDS.value:
        total += next(counts)
    return total / (time.perf_counter() - began)


def compare(title: str, turns: Mapping[str, Callable[[], float]]) -> None:
    """Prints each row's median rate, and its ratio to the first row's."""
    rates: dict[str, list[float]] = {name: [] for name in turns}
    for _ in range(ROUNDS.value):
        for name, turn in turns.items():
            rates[name].append(turn())
    print(f"\n{title}: the median (lowest-highest), and the ratio to the first row.")
    first = statistics.median(next(iter(rates.values())))
    for name, each in rates.items():
        median = statistics.median(each)
        print(f"{name:36}{median:8,.0f} ({min(each):,.0f}-{max(each):,.0f}){median / first:8.2f}", flush=True)
