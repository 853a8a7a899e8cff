"""Measures for test_long_runs.py, in a process whose memory and threads no other test touches."""

import ctypes
import gc
import itertools
import json
import os
import pathlib
import signal
import sys
import threading
import time

import numpy as np
from process_support import eventually
from tensorflow.python.eager import context

import ginfeed
from support import arrays


class MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "_0 _1 _2 _3 mapped _5 _6 used _8 _9".split()]


def resident():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def allocated():
    """Megabytes in use. As threads come and go, resident ones wander by several, which would hide a small leak."""
    gc.collect()
    ask = ctypes.CDLL(None).mallinfo2
    ask.restype = MallocInfo
    return (ask().mapped + ask().used) / 2**20


def threads():
    return len(os.listdir("/proc/self/task"))


def skip(batches, count):
    for _ in itertools.islice(batches, count):
        pass


ginfeed.load("cifar10.gin", data="shapes:"), ginfeed.load("cifar10.gin", data=arrays())
found = {"loading starts TensorFlow": context.context()._context_handle is not None, "torch": "torch" in sys.modules}
small = ginfeed.load("cifar10.gin", data=arrays(100), batch_size=4)
large = ginfeed.load("cifar10.gin", data=arrays(8, size=128), batch_size=4)  # its rows run on threads of their own
batches = small.iterate("train")
skip(batches, 10_000)
before = resident()
skip(batches, 100_000)
found["megabytes over steps"] = resident() - before
del batches

skip(large.iterate("train"), 1000)  # so that the pipeline has all the iterators that it keeps
dataset = large.make_input_fn("train")()
readings = []
for step in range(54):
    skip(large.iterate("train", start_step=step) if step % 2 else dataset, 2)
    if step == 3:
        eventually(lambda: threading.active_count() == 1)
        idle = min(time.sleep(0.05) or threads() for _ in range(10))  # Python lets go of a thread before it ends
    if step % 10 == 3:
        eventually(lambda idle=idle: threads() <= idle)  # with no help from the collector
        readings.append(allocated())
# Some runs have ended 8 MB higher, and others not. A leak would show in every stretch.
found["megabytes over ten iterators"] = float(np.median(np.diff(readings)))

readings = []
for seed in range(7):
    skip(ginfeed.load("cifar10.gin", data=arrays(8, size=128), batch_size=4, seed=seed).iterate("train"), 2)
    eventually(lambda: gc.collect() >= 0 and threads() <= idle)
    readings.append([allocated(), len(pathlib.Path("/proc/self/maps").read_text().splitlines())])
found["megabytes a pipeline"], found["mappings a pipeline"] = np.median(np.diff(readings, axis=0), axis=0)

try:
    for step, _ in enumerate(large.iterate("train")):
        if step == 3:
            found["threads while running"] = threads() - idle
            threading.Thread(target=os.kill, args=(os.getpid(), signal.SIGINT)).start()
except KeyboardInterrupt:
    eventually(lambda: threads() <= idle)

kept = large.iterate("train")  # a live iterator must not keep the process from ending
next(kept)
print(json.dumps(found))
