"""The one setting that our compiled functions want from XLA, which takes settings only for a whole process."""

import functools
import os

import tensorflow as tf

_OPTION = "--xla_disable_hlo_passes"


@functools.cache
def keep_rows_on_one_core() -> None:
    """XLA would share each loop over a picture among threads, while other rows keep all cores busy.

    TensorFlow reads XLA_FLAGS once. So this has it read ours, and puts the variable back for JAX and child processes.
    It does nothing if TensorFlow has read them already, or if the user's flags list the passes to leave out.
    """
    before = os.environ.get("XLA_FLAGS")
    if before and (_OPTION in before or not before.lstrip().startswith("--")):  # anything else names a file of flags
        return
    os.environ["XLA_FLAGS"] = f"{before or ''} {_OPTION}=cpu-parallel-task-assigner".strip()
    try:
        with tf.init_scope(), tf.device("CPU"):
            function = tf.function(lambda x: -x, jit_compile=True, autograph=False)
            function.experimental_get_compiler_ir(tf.TensorSpec([]))(stage="hlo")
    finally:
        if before is None:
            del os.environ["XLA_FLAGS"]
        else:
            os.environ["XLA_FLAGS"] = before
