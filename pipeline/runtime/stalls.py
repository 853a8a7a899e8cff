"""Finds the file that keeps a batch from coming."""

import threading
from collections.abc import Iterable

import tensorflow as tf

from ginfeed.registry.core import faults
from ginfeed.registry.steps.source import Split, example_at

_SECONDS_A_READ = 5


def blocking_record(split: Split, records: Iterable[int]) -> str | None:
    """Reads the records again, in turn, and describes the first that does not come, or gives None if all do.

    A read cannot be cancelled, so a thread that is stuck stays.
    """
    begun: list[int] = []

    def read_all() -> None:
        for record in records:
            begun.append(int(record))
            try:
                with tf.device("CPU"):
                    example_at(split, record)
            except faults.FAILURES:
                continue

    reader = threading.Thread(target=read_all, name="ginfeed", daemon=True)
    reader.start()
    while True:
        count = len(begun)
        reader.join(_SECONDS_A_READ)
        if not reader.is_alive():
            return None
        if begun and len(begun) == count:  # still on the same record
            return split.describe(begun[-1])
