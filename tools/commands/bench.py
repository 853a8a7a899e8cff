"""Measures how fast a config gives batches from its data, shows where the time goes, and says what to try.

Nothing else should run meanwhile. The rate is for this host alone, with a consumer that takes no time.

Example:
  ginfeed bench imagenet.gin augment/randaugment.gin --data=/data/pets
"""

import resource
import sys
import time
from collections.abc import Iterator

from absl import flags

import ginfeed
from ginfeed.registry.core.text import printable
from ginfeed.tools.support.invocation import Invocation, define_training_flag


def define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_float("seconds", 10, "How long to measure.", lower_bound=0.01, flag_values=flag_values)
    define_training_flag(flag_values)


def main(invocation: Invocation) -> None:
    from ginfeed.api import Pipeline
    from ginfeed.registry.kernels import native
    from ginfeed.runtime.threads import cores
    from ginfeed.tools.support import bench_report

    began = time.perf_counter()
    engine = invocation.load_engine()
    training = invocation.is_training(engine, split := invocation.one_split(engine))
    batch_sizes = _batch_sizes(Pipeline(engine), split, training)
    next(batch_sizes)
    first_batch_seconds = time.perf_counter() - began
    _throughput(batch_sizes, invocation.flags.seconds / 4)  # drains what was prefetched
    rate, busy_cores = _throughput(batch_sizes, invocation.flags.seconds)
    del batch_sizes
    peak = _peak_bytes()
    print(f"{rate:,.0f} images a second, in batches of {engine.config.batch_size}, from '{printable(split)}'")
    print(f"{busy_cores / rate * 1e6:,.0f} µs of CPU time an image; {busy_cores:.1f} of {cores()} cores busy")
    print(f"{first_batch_seconds:.1f} s to the first batch\n{peak / 2**20:,.0f} MiB of memory at most")
    print(native.summary(), end="\n\n", flush=True)
    print(*bench_report.lines(engine.loader(split, training), busy_cores), sep="\n")


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _batch_sizes(pipe: "ginfeed.Pipeline", split: str, training: bool) -> Iterator[int]:
    """Streams the split without end, and yields each batch's number of images, padding aside."""
    while True:
        for batch in pipe.iterate(split, training=training, host_count=1):
            yield int((batch["index"] >= 0).sum())


def _throughput(batch_sizes: Iterator[int], seconds: float) -> tuple[float, float]:
    """Images a second, and the mean number of busy cores."""
    began, cpu_before, images = time.perf_counter(), time.process_time(), next(batch_sizes)
    while (elapsed := time.perf_counter() - began) < seconds:
        images += next(batch_sizes)
    return images / elapsed, (time.process_time() - cpu_before) / elapsed
