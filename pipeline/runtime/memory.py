"""How much memory this process may use, and the refusal of what cannot fit in it."""

import ctypes

import psutil

from ginfeed.registry.core.errors import ConfigError
from ginfeed.runtime import cgroups


def limit() -> int:
    """The bytes of physical memory, or the limit of this process's cgroup if that is lower."""
    return min([psutil.virtual_memory().total, *cgroups.memory_limits()])


def refuse(what: str, num_bytes: int, remedy: str) -> None:
    """Raises a ConfigError if `num_bytes` is over the limit. `what` starts its first sentence; `remedy` is its last."""
    most = limit()
    if num_bytes > most:
        raise ConfigError(
            f"{what} would take {num_bytes / 1e9:,.1f} GB of memory, and this process can have "
            f"{most / 1e9:,.1f} GB. {remedy}"
        )


def give_back_freed() -> None:
    """Returns to the system what glibc's allocator keeps of freed memory. Compiling leaves some 50 MB there."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
