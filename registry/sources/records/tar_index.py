"""An index of the members of a tar shard, grouped into samples as WebDataset groups them."""

import dataclasses
import functools
import io
import json
import re
import tarfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import storage
from ginfeed.registry.sources.records import shard_cache

# One row of the index. `header` and `offset` are where the member's headers and its data start, in bytes.
# `check` is the CRC-32 of its first `_CHECKED_BYTES`.
MEMBER = np.dtype([(name, "<i8") for name in ("sample", "suffix", "header", "offset", "size", "check")])

_CHECKED_BYTES = 2**14
_MAX_HEADER_BYTES = 2**20
_METADATA = re.compile(r"(\./)?(__[^/]*__(/|$)|__MACOSX/)")  # WebDataset skips the first kind
_MAX_SKIPPED_NAMED = 5


@dataclasses.dataclass(frozen=True)
class TarShard:
    """One shard's index: a `MEMBER` row for each member, whose `suffix` is an index into `suffixes`."""

    file: str  # the shard itself, or its unpacked copy
    suffixes: list[str]
    members: np.ndarray
    skipped: list[str]  # the names of the first files that belong to no sample

    def __len__(self) -> int:
        return int(self.members["sample"][-1]) + 1 if len(self.members) else 0

    def column(self, suffixes: list[str], *parts: str) -> np.ndarray:
        """For each sample, `parts` of its member with the first of `suffixes` that it has, or -1."""
        column = np.full([len(self), len(parts)], -1, np.int64)
        for suffix in reversed([each for each in suffixes if each in self.suffixes]):
            chosen = self.members[self.members["suffix"] == self.suffixes.index(suffix)]
            column[chosen["sample"]] = np.stack([chosen[part] for part in parts], axis=1)
        return column


def load(shard: str, seen: shard_cache.Seen) -> TarShard:
    """A shard's index, from the cache if it is there. A compressed shard is unpacked first.

    Raises if it is not the index that was `seen` before.
    """
    copy = shard_cache.unpacked_path(shard)

    def build() -> bytes:
        start = storage.read_start(shard, tarfile.BLOCKSIZE)
        is_compressed = not _is_header(start) and shard_cache.is_compressed(start)
        scan = functools.partial(_scan, shard=shard)
        found = shard_cache.unpack(shard, shard_cache.decompress, "", scan) if is_compressed else scan(shard)
        suffixes, members, skipped = found
        copy_size = storage.file_size(copy) if is_compressed else None
        metadata = {"suffixes": suffixes, "copy_size": copy_size, "skipped": skipped}
        return json.dumps(metadata).encode() + b"\n" + members.tobytes()

    def is_usable(entry: bytes) -> bool:
        metadata = json.loads(entry.partition(b"\n")[0])
        has_file = metadata["copy_size"] is None or shard_cache.has_size(copy, metadata["copy_size"])
        return has_file and "skipped" in metadata  # without it, the index may count metadata as samples

    line, _, members = shard_cache.cached("members", shard, build, is_usable).partition(b"\n")
    metadata = json.loads(line)
    index = TarShard(
        file=shard if metadata["copy_size"] is None else copy,
        suffixes=metadata["suffixes"],
        members=np.frombuffer(members, MEMBER),
        skipped=metadata["skipped"],
    )
    seen.hold(shard, json.dumps(index.suffixes).encode() + index.members.tobytes())
    return index


def check_storage(shard: str, seen: shard_cache.Seen) -> None:
    """Raises if the shard has changed, or if its cached copy is damaged."""
    if load(shard, seen).file != shard:
        seen.check_copy(shard, shard_cache.decompress)


def read_member(file: BinaryIO, offset: int, size: int, check: int) -> bytes | None:
    """A member's bytes, or None if they have changed since they were indexed."""
    file.seek(offset)
    return verified(file.read(size), size, check)


def verified(content: bytes, size: int, check: int) -> bytes | None:
    return content if len(content) == size and zlib.crc32(content[:_CHECKED_BYTES]) == check else None


def name_at(file: BinaryIO, header: int) -> str:
    """The name of the member whose headers start at this offset."""
    file.seek(header)
    member = _archive(file).next()
    return member.name if member else ""


class _BoundedReader(io.BufferedIOBase):
    """A file that refuses large reads. tarfile would allocate whatever size a header claims for a long name."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def read(self, size: int | None = None) -> bytes:
        if size is None or not 0 <= size <= _MAX_HEADER_BYTES:
            raise tarfile.ReadError(f"a header has {size or 0:,} bytes, and the limit is {_MAX_HEADER_BYTES:,}")
        return self._file.read(size)


def _archive(file: BinaryIO) -> tarfile.TarFile:
    return tarfile.TarFile(fileobj=_BoundedReader(file), encoding="utf-8", errors="backslashreplace")


def _is_header(block: bytes) -> bool:
    try:
        return bool(tarfile.TarInfo.frombuf(block, "utf-8", "replace"))
    except tarfile.HeaderError:
        return False


def _scan(path: str, shard: str) -> tuple[list[str], np.ndarray, list[str]]:
    suffixes: dict[str, int] = {}
    skipped: list[str] = []
    rows, sample, key, seen = [], -1, None, set[str]()
    with storage.open_file(path) as file:
        for member, check in _members(file, shard):
            folder, _, name = member.name.rpartition("/")
            stem, _, suffix = name.partition(".")
            if member.isdir() or not stem or not suffix or _METADATA.match(member.name):
                if not member.isdir() and len(skipped) < _MAX_SKIPPED_NAMED:
                    skipped.append(member.name)
                continue
            if not member.isfile() or member.issparse():
                raise DataError(
                    f"{shard}: {member.name} is a link or a sparse file, so its bytes are not in one place. "
                    "Make the shard with tar --dereference --hard-dereference."
                )
            if (folder, stem) != key:
                sample, key, seen = sample + 1, (folder, stem), set()
            suffix = suffix.lower()
            if suffix in seen:
                raise DataError(f"{shard} holds {member.name} twice. Write it again with a key for each sample.")
            seen.add(suffix)
            number = suffixes.setdefault(suffix, len(suffixes))
            rows.append((sample, number, member.offset, member.offset_data, member.size, check))
    return list(suffixes), np.array(rows, MEMBER), skipped


def _members(file: BinaryIO, shard: str) -> Iterator[tuple[tarfile.TarInfo, int]]:
    """Each member, and the CRC-32 of its start."""
    where = "at its start"
    try:
        archive = _archive(file)
        while member := archive.next():
            where = f"at or after {member.name}"
            if not 0 <= member.size <= storage.MAX_RECORD_BYTES:
                raise tarfile.ReadError(f"{member.size:,} bytes are past the limit of {storage.MAX_RECORD_BYTES:,}")
            file.seek(member.offset_data)
            yield member, zlib.crc32(file.read(min(member.size, _CHECKED_BYTES)))
        # tarfile takes a damaged header, or the end of the file, for the end of the archive.
        file.seek(archive.offset)
        rest = file.read(tarfile.BLOCKSIZE)
        if len(rest) < tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it has no end mark")
        while rest:
            if rest.strip(b"\0"):
                raise tarfile.ReadError("a header is damaged, or something follows the end mark")
            rest = file.read(_MAX_HEADER_BYTES)
    except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
        raise DataError(f"{shard} is truncated or damaged {where}: {error}. Copy or write it again.") from None
