"""`iterate_jax`: global arrays, of which each process computes the rows that its devices hold."""

from collections.abc import Iterator

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from ginfeed.adapters import numpy_adapter
from ginfeed.adapters.keras_adapter import Batch
from ginfeed.registry.core.errors import ConfigError, DataError, Error
from ginfeed.runtime.request import UNSTATED_HOST, Request, check_divides
from ginfeed.runtime.split_loader import SplitLoader


def batches(loader: SplitLoader, request: Request, sharding: Sharding | None) -> Iterator[Batch]:
    if request.host != UNSTATED_HOST or not request.pad:
        raise ConfigError("iterate_jax gives whole global batches. Drop host_index, host_count and pad.")
    config, size = loader.config, loader.config.batch_size
    if sharding is None:
        devices = sorted(jax.devices(), key=lambda device: device.process_index)
        sharding = NamedSharding(Mesh(np.array(devices), ("batch",)), PartitionSpec("batch"))
    if not isinstance(sharding, NamedSharding) or any(axis is not None for axis in sharding.spec[1:]):
        raise ConfigError(
            f"sharding must be a NamedSharding that splits only the batch axis, such as NamedSharding(mesh, "
            f"PartitionSpec('data')), not {sharding!r}. Split other axes inside your step."
        )
    by_rows = NamedSharding(sharding.mesh, PartitionSpec(*sharding.spec[:1]), memory_kind=sharding.memory_kind)
    check_divides(config, by_rows.num_devices // by_rows.shard_shape((by_rows.num_devices,))[0], "devices")
    slices = by_rows.devices_indices_map((size,))
    held = {device: range(size)[slices[device][0]] for device in by_rows.addressable_devices}
    first, stop = min(rows.start for rows in held.values()), max(rows.stop for rows in held.values())

    def placed(path: jax.tree_util.KeyPath, own: np.ndarray) -> jax.Array | np.ndarray:
        if own.dtype == object:  # JAX has no strings
            return own
        _refuse_overflow(jax.tree_util.keystr(path), own)
        shape = (size, *own.shape[1:])

        def shard(index: tuple[slice, ...] | None) -> np.ndarray:
            rows = range(size)[index[0]] if index else range(size)
            return own[rows.start - first : rows.stop - first]

        return jax.make_array_from_callback(shape, by_rows, shard)

    def on_devices(arrays: Iterator[Batch]) -> Iterator[Batch]:
        return _one_ahead(jax.tree_util.tree_map_with_path(placed, batch) for batch in arrays)

    return numpy_adapter.batches(loader, request, lambda: range(first, stop), on_devices)


def _refuse_overflow(field: str, rows: np.ndarray) -> None:
    """Unless its 64-bit mode is on, JAX keeps the low 32 bits of an integer."""
    if rows.dtype.kind in "iu" and (dtype := jax.dtypes.canonicalize_dtype(rows.dtype)) != rows.dtype:
        too_large = rows[rows != rows.astype(dtype)]
        if len(too_large):
            raise DataError(
                f"batch{field} holds {too_large[0]}, which does not fit in JAX's {dtype}. Start your program with "
                "jax.config.update('jax_enable_x64', True), or leave that field out and look it up by `index`."
            )


def _one_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Copying to a device is asynchronous, so the next batch travels while the trainer works on this one."""
    ready: list[Batch] = []
    failure = Error  # this module's names are gone when Python, on exit, closes an open iterator
    try:
        for batch in batches:
            ready.append(batch)
            if len(ready) > 1:
                yield ready.pop(0)
    except failure:
        yield from ready  # an error belongs to its own step
        raise
    yield from ready
