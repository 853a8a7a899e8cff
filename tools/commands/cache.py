"""Lists what is kept under GINFEED_CACHE: decoded pixels, indexes, parsed annotations and unpacked copies of shards.

All but copies can be cleared while a job runs. A job that reads a copy finds bad records once it is gone.

Example:
  ginfeed cache --clear --only=pixels
"""

from absl import flags

from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.text import printable
from ginfeed.tools.support.invocation import Invocation

_CONTENTS = {
    "pixels": "decoded images, from CACHE = 'disk'",
    "indexes": "where each record of a shard lies",
    "annotations": "parsed annotations and captions",
    "copies": "unpacked compressed, Parquet and ArrayRecord shards",
}


def define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_bool("clear", False, "Removes what it lists, and no other file.", flag_values)
    flags.DEFINE_enum("only", None, list(_CONTENTS), "Lists or clears just this kind.", flag_values)
    text = "First checks the pixels of all the config's images, and writes those that are missing or damaged."
    flags.DEFINE_bool("fill", False, text, flag_values)


def main(invocation: Invocation) -> None:
    from ginfeed.registry.sources import cache
    from ginfeed.runtime import cache_folder

    given = invocation.flags
    if given.fill and given.clear:
        raise ConfigError("--fill and --clear undo each other. Give one of them.")
    if given.fill:
        _fill(invocation)
    elif invocation.gin_files or given.data or given.split or given.gin_param or given.batch_size:
        raise ConfigError("All data sets share the cache. Leave out the config and the data, or add --fill.")
    print(f"{'Removed from' if given.clear else 'Kept in'} {cache.root()}:")
    for kind in [given.only] if given.only else _CONTENTS:
        count, size = (cache_folder.clear if given.clear else cache_folder.usage)(kind)
        print(f"  {kind:11}{count:>8,} files{size / 1e6:>13,.1f} MB  {_CONTENTS[kind]}")


def _fill(invocation: Invocation) -> None:
    from ginfeed.runtime.disk_filling import Filler

    engine = invocation.load_engine(bindings=["CACHE = 'disk'"])
    for split in invocation.splits(engine):
        filler = Filler(engine.config, engine.selection(split))
        filler.fill(from_start=True)
        print(f"{printable(split)}: wrote {filler.written:,} images", flush=True)
