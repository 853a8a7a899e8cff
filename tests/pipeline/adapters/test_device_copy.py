"""`device=`, on a stand-in for a GPU that does its work as late as a real one may, and on a GPU if there is one."""

import contextlib
import threading
import types

import numpy as np
import pytest
from process_support import optional

import ginfeed
from support import arrays, noise, run_python


class Stream:
    """Runs what is queued on it only when something waits for that."""

    def __init__(self, device=None):
        self.queued, self.done, self.threads = [], 0, set()

    def record_event(self):
        self.threads.add(threading.current_thread())
        count = len(self.queued)
        return types.SimpleNamespace(synchronize=lambda: self.run_until(count))

    def run_until(self, count):
        for work in self.queued[self.done : count]:
            work()
        self.done = max(self.done, count)

    def wait_event(self, event):
        event.synchronize()


@pytest.fixture
def gpu(monkeypatch):
    torch = optional("torch")
    from ginfeed.adapters import device_copy

    fake = types.SimpleNamespace(side=Stream(), own=Stream(), pinned=[], sent=[], recorded=[], is_late=True)

    def to_device(pinned, device):
        assert any(pinned is each for each in fake.pinned)
        fake.sent.append(pinned.dtype)
        copy = torch.zeros_like(pinned)
        fake.side.queued.append(lambda: copy.copy_(pinned))
        return copy if fake.is_late else pinned.clone()

    def anywhere(_):
        return contextlib.nullcontext()

    backend = types.SimpleNamespace(Stream=lambda _: fake.side, current_stream=lambda _: fake.own)
    vars(backend).update(device=anywhere, stream=anywhere, current_device=lambda: 0)
    monkeypatch.setattr(device_copy, "backend_of", lambda device: backend)
    monkeypatch.setattr(device_copy, "to_device", to_device)
    monkeypatch.setattr(device_copy, "pinned_like", lambda x: fake.pinned.append(x.clone()) or fake.pinned[-1])
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, stream: fake.recorded.append(stream), raising=False)
    return fake


def test_the_module_imports_no_tensorflow():
    optional("torch")
    script = "import sys, ginfeed.adapters.device_copy; print('tensorflow' in sys.modules)"
    assert run_python("-c", script).strip() == "False"


def test_a_buffer_is_recycled_but_never_before_its_copy_has_ended(gpu):
    import torch

    from ginfeed.adapters.device_copy import Copier

    copier = Copier(torch.device("cpu"), {})
    sent = [copier.send({"image": torch.full([2, 3], number), "name": ["a", "b"]}) for number in range(1, 8)]
    assert len(gpu.pinned) == 2 and not sent[-1].tensors["image"].any()  # it has not waited for the last
    batches = [copier.receive(each) for each in sent]
    assert [batch["image"].unique().tolist() for batch in batches] == [[number] for number in range(1, 8)]
    assert batches[0]["name"] == ["a", "b"] and gpu.recorded == [gpu.own] * 7


@pytest.mark.parametrize(
    ("files", "lines", "channels_first", "sends_levels"),
    [
        (["cifar10.gin"], [], True, True),
        (["cifar10.gin", "augment/randaugment.gin"], ["DTYPE = 'bfloat16'"], False, True),
        (["cifar10.gin", "mix/mosaic.gin"], [], True, False),
        (["imagenet.gin"], ["IMAGE_SIZE = 24"], True, False),  # a resize leaves fractions
    ],
)
def test_batches_arrive_with_the_same_values(gpu, monkeypatch, files, lines, channels_first, sends_levels):
    import torch

    from ginfeed.adapters import torch_tensors
    from ginfeed.adapters.device_copy import Copier

    gpu.is_late = False  # normalising here is not queued
    monkeypatch.setattr(torch_tensors, "Copier", lambda _, steps: Copier(torch.device("cpu"), steps))
    pipe = ginfeed.load(*files, data=arrays(10, size=32), batch_size=4, bindings=lines)
    for split in ("train", "test"):
        gpu.sent.clear()
        streams = [pipe.iterate_torch(split, channels_first, device=device) for device in (None, "meta")]
        for _, expected, batch in zip(range(3), *streams, strict=False):
            rounding = {"atol": 1e-6, "rtol": 0} if batch["image"].dtype == torch.float32 else {}
            torch.testing.assert_close(batch, expected, **rounding)
        assert split == "test" or (torch.uint8 in gpu.sent) == sends_levels
    assert threading.current_thread() not in gpu.side.threads


def test_tuples_and_real_devices_work_and_an_absent_one_is_refused():
    torch = optional("torch")
    split = {"image": noise(6), "mask": noise(6)[..., :1] % 3}
    lines = ["Pipeline.fields = ['image', 'mask']", "Pipeline.eval = [@augment.normalize()]"]
    lines += ["augment.normalize.mean = 0.5", "augment.normalize.std = 0.25"]
    pipe = ginfeed.load(data=ginfeed.from_arrays(test=split), batch_size=4, bindings=lines)
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        for as_tuple in (False, True):
            streams = [pipe.iterate_torch("test", True, as_tuple=as_tuple, device=each) for each in (None, device)]
            torch.testing.assert_close(*map(list, streams), check_device=False, atol=1e-6, rtol=0)
    assert {x.device.type for x in next(iter(pipe.iterate_torch("test", device="meta"))).values()} == {"meta"}
    for device in ("gpu", np.zeros(2)):
        with pytest.raises(ginfeed.ConfigError, match="has no device"):
            pipe.iterate_torch("test", device=device)
