"""The limits that Linux puts on this process, as in a container. Both versions of cgroups are read."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def memory_limits() -> Iterator[int]:
    """In bytes."""
    for folder in _folders("memory"):
        for word in _words(folder / "memory.max", folder / "memory.limit_in_bytes"):
            if word.isdigit():
                yield int(word)


def cpu_limits() -> Iterator[int]:
    """In cores, rounded up."""
    for folder in _folders("cpu"):
        words = _words(folder / "cpu.max", folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():
            quota, period = map(int, words)
            yield math.ceil(quota / period)


def _folders(controller: str) -> Iterator[Path]:
    """Those of this process's cgroup and of all above it."""
    for line in _words(_MEMBERSHIP, separator="\n"):
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, relative = _CGROUPS / controller if controllers else _CGROUPS, PurePosixPath(group.lstrip("/"))
            yield from (root / folder for folder in (relative, *relative.parents))


def _words(*paths: Path, separator: str | None = None) -> list[str]:
    """The words of those of the files that can be read."""
    words = []
    for path in paths:
        try:
            words += path.read_text().strip().split(separator)
        except OSError:
            continue
    return [word for word in words if word]
