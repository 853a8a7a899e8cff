"""Iterators that threads share."""

import concurrent.futures

import ginfeed


def test_threads_that_share_an_iterator_get_each_batch_once():
    pipe = ginfeed.load("cifar10.gin", data="shapes:", batch_size=2)
    batches, expected = pipe.iterate("train"), pipe.iterate("train")
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda _: next(batches)["image"].tobytes(), range(200)))
    assert sorted(found) == sorted(next(expected)["image"].tobytes() for _ in range(200))
