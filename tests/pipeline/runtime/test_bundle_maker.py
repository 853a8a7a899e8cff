import ginfeed
from ginfeed.runtime.bundle_maker import BundleMaker
from support import arrays, assert_same, take


def test_further_batches_reuse_the_iterator_of_the_first(monkeypatch):
    pipe = ginfeed.load("cifar10.gin", data=arrays(20, size=128), batch_size=4)
    made, new = [], BundleMaker._new_iterator
    monkeypatch.setattr(BundleMaker, "_new_iterator", lambda self: made.append(1) or new(self))
    batches = [pipe.batch_at("train", step) for step in (2, 0, 1)]
    assert len(made) == 1
    assert_same([batches[1], batches[2], batches[0]], take(pipe, 3))
