import tensorflow as tf

from ginfeed.registry.core import jit

SCALAR = [tf.TensorSpec([], tf.int32)]


def adding(amount, times=3, swap=False):
    def function(x):
        total = tf.while_loop(lambda n, _: n < times, lambda n, total: (n + 1, total + amount), (0, x))[1]
        return [-total, total] if swap else [total, -total]

    return jit.compiled(function, SCALAR)


def test_the_same_graph_is_the_same_function_and_any_difference_is_another():
    assert adding(2) is adding(2)
    results = [[int(x) for x in f(tf.constant(1))] for f in (adding(2), adding(5), adding(2, 4), adding(2, swap=True))]
    assert results == [[7, -7], [16, -16], [9, -9], [-7, 7]]


def test_functions_that_differ_only_in_a_captured_table_keep_their_own():
    def looking_up(table):
        return jit.compiled(lambda x: [tf.gather(table, x)], SCALAR)

    assert [int(looking_up(tf.range(start, start + 1000))(tf.constant(5))[0]) for start in (0, 100)] == [5, 105]


def test_a_closure_gets_its_own_values_and_names():
    def doubled(name, value):
        return tf.function(lambda x: jit.call(lambda: {name: 2 * x}), autograph=False)(tf.constant(value))

    assert int(doubled("first", 3)["first"]) == 6 and int(doubled("second", 4)["second"]) == 8
