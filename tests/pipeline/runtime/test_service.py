import contextlib
import itertools
import logging
import os
import signal
import threading

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from process_support import Process, eventually, free_ports

import ginfeed
from ginfeed.registry.kernels import native
from ginfeed.runtime import service
from ginfeed.runtime.bundle_maker import BundleMaker
from ginfeed.tools import cli
from support import arrays, assert_same, noise, take


@ginfeed.augmenter("test.through_python")
def through_python(example, ctx):
    image = example["image"]
    return {**example, "image": tf.ensure_shape(tf.numpy_function(np.flipud, [image], image.dtype), image.shape)}


@ginfeed.augmenter("test.add_input")
def add_input(example, ctx):
    return {**example, "given": ctx.input("given", 0.0) + 1}


@ginfeed.augmenter("test.refuse_label_two")
def refuse_label_two(example, ctx):
    with tf.control_dependencies([tf.debugging.Assert(example["label"] != 2, ["two is not allowed"])]):
        return {**example, "label": tf.identity(example["label"])}


# Servers of a user's own, which know nothing of ginfeed: a worker for the given dispatcher, and a whole service.
PLAIN_SERVERS = """
import sys, tensorflow as tf
servers = tf.data.experimental.service
dispatcher = servers.DispatchServer()
own = dispatcher.target.removeprefix("grpc://")
workers = [servers.WorkerServer(servers.WorkerConfig(each, heartbeat_interval_ms=100)) for each in (sys.argv[1], own)]
print("ready at", own, flush=True)
dispatcher.join()
"""


def serve(*arguments, env=None):
    return Process("-m", "ginfeed.tools", "serve", *arguments, "--allow_anyone_to_run_code", env=env)


def resizing():
    return ginfeed.load("imagenet.gin", data=arrays(23, 128), batch_size=2, bindings={"IMAGE_SIZE": 112})


@pytest.fixture
def native_trainer(monkeypatch):
    if isinstance(problem := native.library(), str):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{problem}: install with a C++17 compiler")
    monkeypatch.setenv("GINFEED_KERNELS", "native")


@pytest.fixture
def running(native_trainer):
    """The address of a service in this process, and a stream that has begun to take batches from it."""
    servers = tf.data.experimental.service
    dispatcher = servers.DispatchServer()
    address = dispatcher.target.removeprefix("grpc://")
    worker = servers.WorkerServer(servers.WorkerConfig(address, heartbeat_interval_ms=100))
    with contextlib.closing(resizing().iterate("train", service=address)) as batches:
        next(batches)
        yield address, batches
    worker.stop()
    dispatcher.stop()


@pytest.fixture(scope="module")
def dispatcher():
    with serve("dispatcher", "--port=0") as process:
        yield process


@pytest.fixture(scope="module")
def address(dispatcher):
    """Of a service with one worker."""
    address = dispatcher.line_with("is ready at").split()[-1]
    with serve("worker", f"--dispatcher={address}") as worker:
        worker.line_with("is ready at")
        yield address


@pytest.fixture(scope="module")
def pipe():
    return ginfeed.load("cifar10.gin", data=arrays(23), batch_size=6)


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "ginfeed")
    return caplog


def test_workers_give_the_trainers_own_batches(pipe, address, log):
    assert_same(take(pipe, 70, service=address), take(pipe, 70))
    late = {"start_step": 10**9, "host_index": 1, "host_count": 2}
    assert_same(take(pipe, 20, service=f"grpc://{address}", **late), take(pipe, 20, **late))
    assert "computed here" not in log.text


def test_evaluation_ends_and_can_be_repeated(pipe, address):
    dataset = pipe.make_input_fn("test", service=address)()
    assert dataset.element_spec == pipe.info("test").element_spec
    for batches in (dataset, dataset, pipe.iterate("test", service=address)):
        assert_same(list(batches), list(pipe.iterate("test")))


def test_workers_that_are_added_and_killed_lose_and_repeat_nothing(pipe, log, monkeypatch):
    monkeypatch.setattr(service, "_BUNDLES_HELD", (4, 24))
    servers = tf.data.experimental.service
    dispatcher = servers.DispatchServer()
    address = dispatcher.target.removeprefix("grpc://")
    served, own = pipe.iterate("train", service=address), pipe.iterate("train")

    def agree(steps):
        assert_same(list(itertools.islice(served, steps)), list(itertools.islice(own, steps)))
        return True

    with contextlib.ExitStack() as stack:
        stack.callback(dispatcher.stop)
        doomed = stack.enter_context(serve("worker", f"--dispatcher={address}"))
        doomed.line_with("is ready at")
        agree(50)
        added = servers.WorkerServer(servers.WorkerConfig(address, heartbeat_interval_ms=100))
        stack.callback(added.stop)
        stack.callback(served.close)
        agree(1000)
        log.clear()
        doomed.kill()
        eventually(lambda: agree(100) and "overdue" in log.text)
        agree(1000)
        log.clear()
        agree(500)
        assert "overdue" not in log.text
        assert_same(list(pipe.iterate("test", service=address)), list(pipe.iterate("test")))


def test_a_worker_that_joins_later_with_other_kernels_is_an_error(running):
    address, batches = running
    with serve("worker", f"--dispatcher={address}", env={"GINFEED_KERNELS": "tensorflow"}) as worker:
        name = worker.line_with("is ready at").split()[-1]
        assert "Kernels: tensorflow" in worker.output
        with pytest.raises(ginfeed.ConfigError, match=f"{name} runs the tensorflow kernels, and this trainer the nat"):
            eventually(lambda: not next(batches))


def test_a_native_worker_is_an_error_until_the_trainer_is_native_too(address, native_trainer, monkeypatch):
    monkeypatch.setenv("GINFEED_KERNELS", "tensorflow")
    with pytest.raises(ginfeed.ConfigError, match=r"runs the native kernels, and this trainer the tensorflow.*=native"):
        take(ginfeed.load(data=arrays(), batch_size=2), 1, service=address)
    monkeypatch.setenv("GINFEED_KERNELS", "native")
    pipe = resizing()
    assert_same(take(pipe, 12, service=address), take(pipe, 12))


def test_servers_without_the_library_are_an_error_until_the_trainer_does_without_it(running, monkeypatch):
    address, batches = running
    with Process("-c", PLAIN_SERVERS, address) as servers:
        plain = servers.line_with("ready at").split()[-1]
        with pytest.raises(ginfeed.ConfigError, match=r"one of its workers lacks them.*GINFEED_KERNELS=tensorflow"):
            eventually(lambda: not next(batches))
        with pytest.raises(ginfeed.ConfigError, match=f"the dispatcher at {plain} or .* lacks them"):
            take(resizing(), 1, service=plain)
        monkeypatch.setenv("GINFEED_KERNELS", "tensorflow")
        pipe = resizing()
        assert_same(take(pipe, 3, service=plain), take(pipe, 3))


def test_early_bundles_are_held_within_a_bound_and_late_ones_dropped():
    coming = iter([2, 0, 6, 8, 10, 4, 14, 12, 16, 18, 20, 22])
    count, given = itertools.count(1), []

    def arrive():
        assert next(count) - sum(bundle is not None for bundle in given) <= 3 + given.count(None)
        return [next(coming)], {}

    for bundle in service.in_order(arrive, range(0, 14, 2), patience=3):
        given.append(bundle and bundle[0][0])
    assert given == [0, 2, None, 6, 8, 10, 12]


def test_a_format_that_workers_cannot_read_is_computed_at_the_trainer(address, tmp_path, log):
    (tmp_path / "cat").mkdir()
    for number, pixels in enumerate(noise(8, 16)):
        Image.fromarray(pixels).save(tmp_path / "cat" / f"{number}.{'png' if number % 2 else 'jpg'}")
    bindings = ["CACHE = False", "ON_ERROR = 'mask'"]
    plain = ginfeed.load("cifar10.gin", data=tmp_path, batch_size=4, bindings=bindings)
    assert_same(take(plain, 4, service=address), take(plain, 4))
    assert "computed here" not in log.text

    Image.fromarray(noise(1, 16)[0]).save(tmp_path / "cat" / "0.jpg", format="BMP")
    (tmp_path / "cat" / "1.png").write_bytes(b"")
    plain = ginfeed.load("cifar10.gin", data=tmp_path, batch_size=4, bindings=bindings)
    served = take(plain, 4, service=address)
    assert log.text.count("worker could not read a record") == 1 and "1.png" in log.text and "0.jpg" not in log.text
    assert sum(np.count_nonzero(~batch["valid"]) for batch in served) == 2
    assert_same(served, take(plain, 4))


def test_a_batch_with_a_bad_record_is_not_computed_again_at_the_trainer(address, tmp_path, monkeypatch):
    (tmp_path / "cat").mkdir()
    for number, pixels in enumerate(noise(8, 16)):
        Image.fromarray(pixels).save(tmp_path / "cat" / f"{number}.png")
    (tmp_path / "cat" / "1.png").write_bytes(b"")
    pipe = ginfeed.load("cifar10.gin", data=tmp_path, batch_size=4, bindings=["CACHE = False", "ON_ERROR = 'mask'"])
    expected = take(pipe, 6)
    monkeypatch.setattr(BundleMaker, "__call__", lambda *_: pytest.fail("the trainer computed a batch"))
    assert_same(take(pipe, 6, service=address), expected)
    assert sum(np.count_nonzero(~batch["valid"]) for batch in expected) == 3


def test_a_step_that_fails_on_a_worker_is_raised_at_the_trainer(address):
    pipe = ginfeed.load(data=arrays(), batch_size=10, bindings=["Pipeline.train = [@augment.test.refuse_label_two()]"])
    with pytest.raises(ginfeed.DataError, match="two is not allowed"):
        take(pipe, 1, service=address)


def test_what_lives_only_in_the_trainer_is_refused_with_the_remedy(address):
    def with_step(name):
        return ginfeed.load(data=arrays(), batch_size=2, bindings=[f"Pipeline.train = [@augment.test.{name}()]"])

    with pytest.raises(ginfeed.ConfigError, match=r"test\.through_python' calls Python.*in TensorFlow ops"):
        with_step("through_python").make_input_fn("train", service=address)
    pipe = with_step("add_input")
    with pytest.raises(ginfeed.ConfigError, match=r"'given' is a variable.*Pass its value"):
        pipe.iterate("train", service=address, inputs={"given": tf.Variable(1.0)})
    for value in (1.0, 5.0):
        assert pipe.batch_at("train", 0, service=address, inputs={"given": value})["given"].tolist() == [value + 1] * 2


def test_an_address_without_a_dispatcher_is_refused_before_any_batch(pipe):
    with pytest.raises(ginfeed.DataError, match=r"No dispatcher answers at localhost:.*ginfeed serve dispatcher"):
        pipe.make_input_fn("train", service=f"localhost:{free_ports(1)[0]}")
    with pytest.raises(ginfeed.ConfigError, match="HOST:PORT"):
        pipe.iterate("train", service="localhost")


def test_losing_the_dispatcher_or_ctrl_c_ends_the_wait_for_a_worker(pipe, monkeypatch):
    monkeypatch.setattr(service, "_SECONDS_TO_ANSWER", 2)
    dispatcher, threads = tf.data.experimental.service.DispatchServer(), set(threading.enumerate())

    def once_waiting(action):
        batches = pipe.iterate("train", service=dispatcher.target)
        monkeypatch.setattr(service, "_SILENCES_BEFORE_WARNING", 1)
        monkeypatch.setattr(service._log, "warning", lambda *_: action())
        next(batches)

    with pytest.raises(KeyboardInterrupt):
        once_waiting(lambda: signal.raise_signal(signal.SIGINT))
    kept = []
    monkeypatch.setattr(service.ctypes.pythonapi, "Py_IncRef", kept.append)
    with pytest.raises(ginfeed.DataError, match="No dispatcher answers"):
        once_waiting(dispatcher.stop)
    assert [type(each) for each in kept[0].value] == [type(iter(tf.data.Dataset.range(1)))]  # its end could hang
    eventually(lambda: set(threading.enumerate()) <= threads)


def test_serve_says_what_it_opens_and_refuses_mistakes(dispatcher, address, capsys):
    assert address.startswith("localhost:") and "open on every network interface" in dispatcher.output
    for arguments, message in [
        (["dispatcher", f"--port={address.partition(':')[2]}"], "Pick another with --port"),
        (["worker", f"--dispatcher=localhost:{free_ports(1)[0]}"], "No dispatcher answers"),
        (["worker", "--plugin=no_such_plugin"], "--plugin=no_such_plugin"),
        (["cifar10.gin"], "`ginfeed serve dispatcher` or"),
    ]:
        assert cli.main(["serve", *arguments, "--allow_anyone_to_run_code"]) == 1
        assert message in capsys.readouterr().err


def test_workers_compute_a_mixture_with_selectors_repeats_and_a_schedule(address):
    lines = [
        "Pipeline.select = [@select.fold()]",
        "Pipeline.order = @order.weighted()",
        "DATA_CLASS_NAMES = {'b': ['x', 'y', 'z']}",
    ]
    lines += ["augment.flip.probability = @schedule.piecewise()", "schedule.piecewise.values = {0: 0, 2: 1}"]
    pipe = ginfeed.load("cifar10.gin", data={"a": "shapes:", "b": arrays(10, 32)}, batch_size=4, bindings=lines)
    assert_same(take(pipe, 4, service=address), take(pipe, 4))
