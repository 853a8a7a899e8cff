"""`iterate` and `batch_at`: read-only NumPy arrays. The adapters for JAX and PyTorch start from these."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from ginfeed.adapters.batch_iterator import BatchIterator, EvaluationIterator
from ginfeed.adapters.keras_adapter import Batch, converter, on_one_host
from ginfeed.runtime.request import Request, host_rows
from ginfeed.runtime.split_loader import Arrays, SplitLoader


def batches(
    loader: SplitLoader,
    request: Request,
    rows: Callable[[], range] | None = None,
    adapt: Callable[[Iterator[Batch]], Iterator[Batch]] = iter,
) -> BatchIterator:
    """By default, the rows are those of the request's host. `adapt` turns the arrays into a framework's."""
    request = request if rows else on_one_host(request)
    convert, own_rows = _converter(loader, request), rows or (lambda: host_rows(loader.config, *request.host))

    def start(rows: range, step: int) -> Iterator[Batch]:
        return adapt(map(convert, loader.arrays(rows, dataclasses.replace(request, start=step))))

    if loader.training:
        return BatchIterator(start, own_rows, request.start)
    return EvaluationIterator(start, own_rows, request.start, loader.evaluation_steps(own_rows(), request))


def batch_at(loader: SplitLoader, request: Request, step: object) -> Batch:
    request = on_one_host(request)
    convert, step = _converter(loader, request), loader.checked_step(step)
    batch = loader.batch(host_rows(loader.config, *request.host), step, request)
    return convert(batch if request.pad else {name: rows[batch["index"] >= 0] for name, rows in batch.items()})


def _converter(loader: SplitLoader, request: Request) -> Callable[[Arrays], Batch]:
    convert = converter(loader, request)
    if not request.text_as_str:
        return convert
    return lambda batch: convert({name: _as_str(x) if x.dtype == object else x for name, x in batch.items()})


def _as_str(rows: np.ndarray) -> np.ndarray:
    """Bytes that are not UTF-8 become surrogates, as in Python's own file names, so such a name still opens."""
    text = np.array([each.decode(errors="surrogateescape") for each in rows.flat], object).reshape(rows.shape)
    text.setflags(write=False)
    return text
