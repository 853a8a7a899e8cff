"""XLA reads its flags once a process, so the setting is tried in a new one."""

import os

import pytest

from ginfeed import xla_settings
from support import run_python

SCRIPT = """
import os, tensorflow as tf, ginfeed
ginfeed.load("cifar10.gin", data="shapes:").info("train")
function = tf.function(lambda x: tf.exp(x) + 1, jit_compile=True)
compiled = function.experimental_get_compiler_ir(tf.ones([1000, 1000]))(stage="optimized_hlo")
print('outer_dimension_partitions":["' in compiled, os.environ["XLA_FLAGS"])
"""


def test_a_large_loop_is_not_shared_among_threads_and_the_users_flags_are_put_back():
    flags = "--xla_cpu_enable_fast_math=false"
    assert run_python("-c", SCRIPT, env={"XLA_FLAGS": flags}).split() == ["False", flags]


@pytest.mark.parametrize("flags", ["--xla_disable_hlo_passes=", "flags.txt"])
def test_a_users_own_list_of_passes_or_file_of_flags_holds(flags, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", flags)
    monkeypatch.setattr(xla_settings.tf, "function", lambda *_, **__: pytest.fail("XLA was given our flags"))
    xla_settings.keep_rows_on_one_core.__wrapped__()
    assert os.environ["XLA_FLAGS"] == flags
