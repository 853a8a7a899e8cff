"""Writes the data as plain sharded TFRecords, which `tfrecord:` reads with no further settings.

It keeps the examples' order, the classes, and the fields that the config reads. No augmentation is applied.
With --encoding=keep or raw and no --max_side, the config gives the same batches from the pack, once its `source.` lines
are removed. The fingerprint changes.

An image that is encoded again is first decoded as the config says, so its EXIF orientation is applied for good. Masks
and dense fields are stored without loss, and shrink with their image. A bad image stops the pack, or with
ON_ERROR = 'mask' stays a bad record. Float labels, and fields of no kind with several axes, are refused. Tiles
are stored uncompressed unless --encoding=jpeg, and cannot have jitter.

Example:
  ginfeed pack imagenet.gin --data=/data/pets --out=/data/pets-256 --max_side=256 --encoding=raw
"""

import functools
import shlex

from absl import flags

from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.text import printable
from ginfeed.tools.support.invocation import Invocation


def define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "A new or empty folder. Required.", flag_values)
    flags.DEFINE_integer(
        "max_side", None, "Shrinks examples whose longer side exceeds this.", 1, flag_values=flag_values
    )
    encodings = "keep copies the files that need no shrinking; raw is the fastest to read. Only keep holds deep images."
    flags.DEFINE_enum("encoding", "keep", ["keep", "jpeg", "raw"], encodings, flag_values)
    flags.DEFINE_integer("quality", 95, "The quality of the JPEGs that it encodes.", 1, 100, flag_values)
    flags.DEFINE_integer(
        "shard_mb", 256, "The size at which a shard is full, in megabytes.", 1, flag_values=flag_values
    )


def main(invocation: Invocation) -> None:
    from ginfeed.data.mixture import Mixture
    from ginfeed.registry.sources import storage
    from ginfeed.runtime.engine import Engine
    from ginfeed.tools.support import pack_images, pack_shards

    if not (given := invocation.flags).out:
        raise ConfigError("Say where to write the shards, with --out=FOLDER.")
    engine = invocation.load_engine()
    repack = pack_images.Repacker(
        engine.config, encoding=given.encoding, max_side=given.max_side, quality=given.quality
    )
    pack = functools.partial(pack_shards.pack, repack=repack, shard_bytes=given.shard_mb * 10**6)
    if not isinstance(mixture := engine.data, Mixture):
        pack(engine, invocation.splits(engine), out=given.out)
        print(printable(f"Read it with --data={shlex.quote(f'tfrecord:{given.out}')}"))
    else:
        specs, packed = [mixture.specs(split) for split in invocation.splits(engine)], {}
        for name, part in mixture.parts.items():
            if own := [each[name] for each in specs if name in each]:
                alone = Engine(engine.config)
                alone.data, packed[name] = part, f"tfrecord:{(out := storage.join(given.out, name))}"
                pack(alone, own, out=out)
        print(f"Read it with DATA = {packed!r}")
    if engine.config.select:
        print("It holds only what the selectors kept, so remove Pipeline.select and the selectors' bindings.")
