"""`BundleMaker`: computes a stream's bundles in this process, for any step and from any thread."""

import collections

import numpy as np
import tensorflow as tf

from ginfeed import forks
from ginfeed.compiler.graph_calls import FlatMap, without_autograph
from ginfeed.runtime import memory, threads
from ginfeed.runtime.stream import Bundle


class BundleMaker:
    """It keeps its tf.data iterators, since setting one up takes longer than a batch does."""

    def __init__(self, bundles: FlatMap) -> None:
        self.bundles = bundles
        self._has_run = False
        # As many as one stream uses. Each holds a thread, and streams that overlap make more.
        self._idle: collections.deque[tuple[tf.Variable, tf.data.Iterator]] = collections.deque(
            maxlen=bundles.ahead + 1
        )

    def __call__(self, first_step: int) -> Bundle:
        try:
            step, iterator = self._idle.pop()
        except IndexError:
            with tf.device("CPU"):
                step, iterator = self._new_iterator()
        # `assign` and `next` would hold Python's lock for longer than a batch of small images takes.
        tf.raw_ops.AssignVariableOp(resource=step.handle, value=np.int64(first_step))
        steps, *fields = tf.raw_ops.IteratorGetNext(
            iterator=iterator._iterator_resource,
            output_types=iterator._flat_output_types,
            output_shapes=iterator._flat_output_shapes,
        )
        self._idle.append((step, iterator))
        if not self._has_run:
            self._has_run = True
            memory.give_back_freed()
        return steps, dict(zip(sorted(iterator.element_spec[1]), fields, strict=True))

    def _new_iterator(self) -> tuple[tf.Variable, tf.data.Iterator]:
        """It gives the bundle of the variable's step, each time that it is asked."""
        step = tf.Variable(0, dtype=tf.int64, trainable=False)
        bundle = self.bundles.in_turn(tf.data.Dataset.range(1).map(without_autograph(lambda _: step.read_value())))
        # A shuffle's buffer reads on to the end, so an idle iterator holds no batch.
        released = bundle.shuffle(2, seed=0, reshuffle_each_iteration=False)
        return step, forks.guarded(iter(threads.on_shared_threads(released.repeat())))
