"""What the name of a shard says: its format, its split and its number."""

import collections
import dataclasses
import os
import re
from collections.abc import Mapping

from ginfeed.registry.sources.storage import IMAGE_NAME

_SPLIT_WORD = r"(?:train|val|test|eval|dev)"
SPLIT_NAME = re.compile(rf"(?:.*[-_.])??({_SPLIT_WORD}(?:ing|id|idation|val|uation|\d+)?(?:[-_].+)?)", re.I)
N_OF_M = re.compile(r"(.*?)[-_.]?(\d+)-of-(\d+)")
SIDE_FILE = re.compile(r"^[._]|^@eaDir$|\.(json|txt|md|csv|idx|index|crc|md5|sha256|log|lock|tmp|part|bak)$|~$", re.I)

_COMPRESSED = r"(?:\.(?:gz|gzip|zlib|zz|z))?"
_WORD_AND_NUMBER = re.compile(r"(.*[a-z])(\d{1,9})", re.I)
_SERIES_WORD = re.compile(rf"(?:.*[-_.])?(?:{_SPLIT_WORD}[a-z]*|shard|part|chunk|data|file)", re.I)
_NUMBER_AND_COUNT = re.compile(r".*[a-z]\d{1,3}-[1-9]\d*\.tfrec", re.I)  # Kaggle's way


@dataclasses.dataclass(frozen=True)
class ShardFormat:
    """How the shards of one format are named. `extensions` is a regular expression."""

    name: str
    extensions: str
    needs_extension: bool = True

    def stem(self, file_name: str) -> str | None:
        """A shard's name without its number and extensions, or None if the file is not a shard."""
        extension = rf"\.(?:{self.extensions})"
        numbered = r"\d+-of-\d+(?:-[0-9a-f]+)?"
        regexes = [rf"(.*?){extension}[-_.](?:{numbered}|\d+)", rf"(.*?)[-_.]?{numbered}{extension}"]
        regexes.append(rf"(part)-\d+-[-\w]+[-.]c\d+(?:\.\w+)?{extension}")  # Spark adds the job's id and the codec
        regexes.append(rf"(.*?)(?:(?:^|[-_.])\d+)*{extension}")
        if not self.needs_extension:
            regexes += [rf"(?!.*\.(?:parquet|array_record|riegeli|tar)-)(.*?)[-_.]?{numbered}", r"([^.]*?)[-_]\d+"]
        if IMAGE_NAME.fullmatch(file_name) or SIDE_FILE.search(file_name):
            return None
        matches = (re.fullmatch(regex + _COMPRESSED, file_name, re.I) for regex in regexes)
        return next((match[1] for match in matches if match), None)


def name_splits(by_stem: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Names a split for each stem. `train` and `train_aug` are two splits."""
    by_stem = join_numbered(by_stem)
    known = {match[0]: match[1] for match in map(SPLIT_NAME.fullmatch, by_stem) if match}
    if len(by_stem) == 1 and not known:
        return {"train": next(iter(by_stem.values()))}
    prefix = os.path.commonprefix(list(by_stem)).rpartition("-")[0] + "-"  # noqa: RUF071 (not paths)
    short = {stem: known.get(stem) or stem.removeprefix(prefix) or "unnamed" for stem in by_stem}
    uses = collections.Counter(short.values())
    return {short[stem] if uses[short[stem]] == 1 else stem: shards for stem, shards in by_stem.items()}


def numbered_series(by_name: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The names such as `train0` and `train1` that have one shard each, by the word before their number."""
    series = collections.defaultdict(list)
    for name in by_name:
        match = _WORD_AND_NUMBER.fullmatch(name)
        if match:
            series[match[1]].append(name)
    return {word: names for word, names in series.items() if all(len(by_name[name]) == 1 for name in names)}


def join_numbered(by_name: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Joins `train00` and `train01` as `train`. `train1` and `train2014` may be a fold and a year, so they stay."""
    joined, series = dict(by_name), numbered_series(by_name)
    padded = [
        word
        for word, names in series.items()
        if _SERIES_WORD.fullmatch(word) and any(re.fullmatch(r"0\d+", name.removeprefix(word)) for name in names)
    ]
    if all(len(series[word]) == 1 for word in padded):
        padded = []
    for word, names in series.items():
        has_counts = all(_NUMBER_AND_COUNT.fullmatch(by_name[name][0]) for name in names)
        if word not in by_name and (has_counts or word in padded):
            joined[word] = [joined.pop(name)[0] for name in names]
    return joined


def without_compression(path: str) -> str:
    return re.sub(f"{_COMPRESSED}$", "", path, flags=re.I)


def by_number(path: str) -> tuple[list[str | int], str]:
    """A key for natural order, in which `shard-9` comes before `shard-10`."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", path))], path
