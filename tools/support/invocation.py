"""The flags that the subcommands share, and the pipeline that they describe."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags

import ginfeed

if TYPE_CHECKING:
    from ginfeed.runtime.engine import Engine


def define_common_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_string("data", None, "A path or SOURCE:LOCATION, in place of the config's DATA.", flag_values)
    flags.DEFINE_string("split", None, "A split, or a slice of one such as 'train[:10%]'.", flag_values)
    flags.DEFINE_integer("seed", None, "In place of the config's SEED.", flag_values=flag_values)
    flags.DEFINE_integer("batch_size", None, "In place of the config's BATCH_SIZE.", flag_values=flag_values)
    flags.DEFINE_multi_string("gin_param", [], "A gin line, such as 'IMAGE_SIZE = 160'", flag_values)


def define_training_flag(flag_values: flags.FlagValues) -> None:
    text = "Whether to shuffle and augment. By default only for train. A slice of train needs one of the two."
    flags.DEFINE_bool("training", None, text, flag_values)


@dataclasses.dataclass(frozen=True)
class Invocation:
    """A subcommand's parsed command line: its positional arguments and its flags."""

    gin_files: Sequence[str]
    flags: flags.FlagValues

    def load_engine(self, *more_files: str, bindings: Sequence[str] = (), without: Sequence[str] = ()) -> "Engine":
        """Loads the pipeline that the command line describes.

        Args:
            more_files: Gin files to read after the user's.
            bindings: Gin lines that win over the user's.
            without: Values of --gin_param to leave out.
        """
        from ginfeed.api import engine_of

        given, files = self.flags, [*self.gin_files, *more_files]
        # Without a preset, the default pipeline serves to look at the data.
        batch_size = 1 if given.batch_size is None and not files else given.batch_size
        lines = [*(line for line in given.gin_param if line not in without), *bindings]
        seed = given.seed if "seed" in given else None
        return engine_of(ginfeed.load(*files, data=given.data, batch_size=batch_size, seed=seed, bindings=lines))

    @property
    def names_a_config(self) -> bool:
        """Whether the command line says more about the pipeline than where its data is."""
        return bool(self.gin_files or self.flags.gin_param) or self.flags.batch_size is not None

    def splits(self, engine: "Engine") -> Sequence[str]:
        """The split in `--split`, or else all that the data has."""
        return [self.flags.split] if self.flags.split else engine.source.splits

    def one_split(self, engine: "Engine") -> str:
        """The split in `--split`, or else `train`, or else the data's first."""
        splits = self.splits(engine)
        from ginfeed.registry.sources.rules.splits import usual_split_name

        return next((name for name in splits if usual_split_name(name) == "train"), splits[0])

    def is_training(self, engine: "Engine", split: str) -> bool:
        """`--training` if it is given, or else whether the split is `train`."""
        if self.flags.training is not None:
            return self.flags.training
        if (is_train := engine.data.default_training(split)) is None:
            raise ginfeed.ConfigError(
                f"'{split}' could be for training or for evaluation. Pass --training or --notraining."
            )
        return is_train
