"""Builds the data's index under GINFEED_CACHE, so that a run's hosts need not each build it.

Shards that must be unpacked are unpacked, and classes are counted. Folders and CSV files have no
index; they are only listed. With --share, hosts that have another cache find the index too.

Example:
  ginfeed index --data=tfrecord:/data/imagenet
  ginfeed index --data=tfrecord:s3://bucket/imagenet --share
"""

import os
from typing import TYPE_CHECKING

from absl import flags

from ginfeed.registry.core.text import printable
from ginfeed.tools.support.invocation import Invocation

if TYPE_CHECKING:
    from ginfeed.runtime.engine import Engine


def define_flags(flag_values: flags.FlagValues) -> None:
    share_help = "Also write the index beside the shards, or under GINFEED_INDEX if that is set, for all hosts."
    flags.DEFINE_bool("share", False, share_help, flag_values)


def main(invocation: Invocation) -> None:
    from ginfeed.registry.sources.records import shard_cache

    if not invocation.flags.share:
        _index(invocation)
        return
    with shard_cache.sharing() as written:
        _index(invocation).source.identity()  # the fingerprint needs every split
    folders = sorted({os.path.dirname(path) for path in written})
    print(printable(f"Shared in {', '.join(folders)}") if folders else "This data has no shards, so no index to share.")


def _index(invocation: Invocation) -> "Engine":
    import tensorflow as tf

    from ginfeed.data.mixture import Mixture
    from ginfeed.data.selection import select, split_names

    engine = invocation.load_engine()
    source = engine.source
    for split in invocation.splits(engine):
        # Without a preset, nothing says which fields the data should have.
        first, *others = [split] * 2 if isinstance(source, Mixture) else split_names(split, source)
        whole = engine.split(split) if invocation.gin_files or others else source.open(first, ())
        if len(whole):
            whole.read(tf.zeros([1], tf.int64))  # some ways of reading need more of an index
        count = len(whole) and len(engine.selection(split) if others or engine.config.select else select(split, whole))
        print(f"{printable(split)}: {count:,} examples", flush=True)
    if engine.num_classes:
        print(f"{engine.num_classes:,} classes")
    return engine
