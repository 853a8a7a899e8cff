"""`Mixture`: several sources as one data set, whose classes are joined by name."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ginfeed.config.settings import Config, sources_of
from ginfeed.data.data_set import CLASS_FIELDS, DataSet, with_classes
from ginfeed.data.mixed_split import MixedSplit
from ginfeed.data.relabeling import Relabeled
from ginfeed.data.selection import ALL, MixedSelection, parse_slices
from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import ConfigError, DataError, suggest
from ginfeed.registry.sources.rules import classes
from ginfeed.registry.sources.rules.splits import find_split, usual_split_name
from ginfeed.registry.steps.source import Source, Split


class Mixture(Source):
    """The sources of `DATA = {...}`, each a `DataSet` in `parts`. It has the methods of a `DataSet` too."""

    def __init__(self, sources: Mapping[str, Source], config: Config) -> None:
        self.source, self._config = self, config
        names = {name: _class_names(name, source, config) for name, source in sources.items()}
        joined, self.parts = list(dict.fromkeys(itertools.chain(*names.values()))), dict[str, DataSet]()
        for group in classes.similar_classes(joined):
            if not any(set(group) <= set(own) for own in names.values()):
                text = f"The sources' classes {group} are named almost alike, and stay apart."
                notices.warn("similar_classes", "DATA", text, "If they are one, rename it with DATA_CLASS_NAMES.")
        numbers = {name: number for number, name in enumerate(joined)}
        for name, source in sources.items():
            # Objects have no path that tells their examples apart.
            prefix = f"{name}/" if isinstance(sources_of(config)[name], Source) else ""
            source = Relabeled(source, joined, [numbers[each] for each in names[name]], prefix)
            source = with_classes(source, config.select, config.fields)
            self.parts[name] = DataSet(source, config, name, self._all_splits)
        self.open_splits: dict[str, Split] = {}

    @functools.cached_property
    def splits(self) -> Sequence[str]:
        """Those that any source has. `val` and `validation` are one."""
        names: list[str] = []
        for name in (name for part in self.parts.values() for name in part.source.splits):
            if find_split(name, names) not in names:
                names.append(name)
        return names

    @property
    def class_names(self) -> Sequence[str] | None:
        return next(iter(self.parts.values())).source.class_names

    def open(self, split: str, fields: Sequence[str]) -> Split:
        return self.split(split)

    def identity(self) -> str:
        return self.identity_with(self._config.fields)

    def identity_with(self, fields: Sequence[str]) -> str:
        weights = self._config.data_weights or {}
        shares = [round(weights[name] / sum(weights.values()), 12) for name in self.parts if weights]
        return repr(
            ("mixture", [(name, part.source.identity_with(fields)) for name, part in self.parts.items()], shares)
        )

    def sampled_content(self) -> str:
        return repr([part.sampled_content() for part in self.parts.values()])

    def default_training(self, spec: str) -> bool | None:
        slices = [(usual_split_name(match[1].rpartition("/")[2]), match[2] or match[3]) for match in parse_slices(spec)]
        if all(name != "train" for name, _ in slices):
            return False
        return True if all(each == ("train", None) for each in slices) else None

    def specs(self, spec: str) -> dict[str, str]:
        """Each source's part of a spec. `pets/train` is one source's split, and `train` that of all that have it."""
        found: dict[str, list[str]] = {name: [] for name in self.parts}
        for match in parse_slices(spec):
            name, _, split = match[1].rpartition("/")
            if name and name not in self.parts:
                raise ConfigError(f"DATA has no source '{name}'. {suggest(name, self.parts, 'sources')}")
            having = [name] if name else [each for each in self.parts if self._has(each, split)]
            if not having:
                raise DataError(f"No source has a split '{split}'. {suggest(split, self.splits, 'splits')}")
            for each in having:
                found[each].append(re.sub(rf"^\s*{re.escape(name)}/", "", match[0]).strip())
        return {name: "+".join(slices) for name, slices in found.items() if slices}

    def split(self, spec: str) -> MixedSplit:
        splits = {name: self.parts[name].split(own) for name, own in self.specs(spec).items()}
        for opened in self.open_splits.values():
            if isinstance(opened, MixedSplit) and opened.sources == splits:
                return opened
        self.open_splits[spec] = mixed = MixedSplit(splits, list(self.parts), self._config.fields)
        return mixed

    def selection(self, spec: str, training: bool) -> MixedSelection:
        split, bound = self.split(spec), self._config.data_weights
        specs = {name: own for name, own in self.specs(spec).items() if not (training and bound) or bound[name]}
        chosen = {name: each for name, own in specs.items() if len(each := self.parts[name].selection(own, training))}
        for name in (name for name in self.parts if name not in chosen and (name in specs or "/" not in spec)):
            if not (training and bound):
                notices.understood(name, f"It has no example of '{spec}'.")
            elif bound[name]:
                lack = "The selectors leave no example of" if name in specs else "There is no such split in"
                remedy = (
                    "let them keep more" if name in specs else f"name each source's split, as in '{name}/SPLIT+...'"
                )
                raise DataError(
                    f"{lack} the source '{name}', and DATA_WEIGHTS gives it a share of '{spec}'. "
                    f"Make that 0, or {remedy}."
                )
        weights = [bound[name] if bound else len(each) for name, each in chosen.items()]
        if not any(weights if training else chosen):
            raise DataError(f"The selectors or DATA_WEIGHTS leave no example of '{spec}'. Let them keep more.")
        return MixedSelection.of(spec, split, chosen, np.array(weights, float))

    def _has(self, name: str, split: str) -> bool:
        splits = self.parts[name].source.splits
        return split == ALL or find_split(split, splits) in splits

    def _all_splits(self) -> Iterator[Split]:
        return itertools.chain.from_iterable(part.splits() for part in self.parts.values())


def _class_names(name: str, source: Source, config: Config) -> Sequence[str]:
    names = config.data_class_names.get(name) or source.class_names
    count = source.num_classes if names or CLASS_FIELDS.intersection(config.fields) else None
    if count and len(names or ()) < count:
        raise ConfigError(
            f"The source '{name}' has {count:,} classes and {len(names or ()) or 'no'} names for them, and a mixture "
            f"joins classes by name. Bind DATA_CLASS_NAMES = {{'{name}': ['cat', 'dog']}}, in the order of its labels."
        )
    return names or ()
