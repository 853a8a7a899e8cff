"""What a host asks for: the user's options, checked, and the rows of the global batch that are its own."""

import dataclasses
import numbers
from collections.abc import Mapping

import numpy as np

from ginfeed.config.settings import Config
from ginfeed.options import ClassWeight, StreamOptions
from ginfeed.registry.core.errors import ConfigError, suggest
from ginfeed.runtime import hosts

MAX_POSITION = 2**62
UNSTATED_HOST = None, None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """Which steps a host wants, and how."""

    start: int = 0
    stop: int | None = None
    host: tuple[object, object] = UNSTATED_HOST  # its index, and the number of hosts
    pad: bool = True
    inputs: Mapping[str, object] = dataclasses.field(default_factory=dict)
    as_tuple: bool = False
    class_weight: ClassWeight | None = None
    text_as_str: bool = False
    service: str | None = None
    channels_first: bool = False
    as_levels: bool = False  # images that are uint8 until they are normalised stay so
    states_pad: bool = False

    @property
    def form(self) -> str:
        """A name for the form of its images."""
        return f"{'chw' if self.channels_first else 'hwc'}-{'levels' if self.as_levels else 'values'}"

    @classmethod
    def of(cls, options: StreamOptions, config: Config) -> "Request":
        known = StreamOptions.__optional_keys__
        unknown = options.keys() - known
        if unknown:
            name = min(unknown)
            raise ConfigError(f"There is no option '{name}'. {suggest(name, known, 'options')}")
        if (host := (options.get("host_index"), options.get("host_count"))) != UNSTATED_HOST:
            host_rows(config, *host)
        return cls(
            start=checked_int("start_step", options.get("start_step", 0), MAX_POSITION // config.batch_size),
            host=host,
            pad=options.get("pad", True),
            states_pad="pad" in options,
            inputs=options.get("inputs") or {},
            as_tuple=options.get("as_tuple", False),
            class_weight=options.get("class_weight"),
            text_as_str=options.get("text_as_str", False),
            service=options.get("service"),
        )


def host_rows(config: Config, host_index: object, host_count: object) -> range:
    """The rows of the global batch that a host delivers."""
    if host_index is None and host_count is None:
        hosts.refuse_several_processes()
    elif (host_index is None or host_count is None) and host_count != 1:
        raise ConfigError("Pass both host_index and host_count, or neither.")
    count = 1 if host_count is None else checked_int("host_count", host_count, MAX_POSITION, least=1)
    index = checked_int("host_index", host_index or 0, count)
    check_divides(config, count, "hosts")
    share = config.batch_size // count
    return range(index * share, (index + 1) * share)


def check_divides(config: Config, count: int, what: str) -> None:
    if (size := config.batch_size) % count:
        nearest = " or ".join(str(n) for n in (size // count * count, (size // count + 1) * count) if n)
        where = config.bindings["BATCH_SIZE"].where
        raise ConfigError(f"{where}: {count} {what} cannot share a batch of {size} equally. Use {nearest}.")


def checked_int(name: str, value: object, limit: int, least: int = 0) -> int:
    """An int below `limit`. It also takes what checkpoints hold: NumPy integers, tensors and variables."""
    number = np.asarray(value)[()]
    if not isinstance(number, numbers.Integral) or not least <= number < limit:
        raise ConfigError(f"{name} must be a whole number from {least} to {limit - 1}, not {value!r}.")
    return int(number)
