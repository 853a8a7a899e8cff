"""`DataSet`: one source, the splits of it that have been opened, and the selectors that choose from them."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from ginfeed.config.settings import Config
from ginfeed.data import content_sample, origins, tile_contents
from ginfeed.data.joined_split import JoinedSplit
from ginfeed.data.relabeling import Relabeled
from ginfeed.data.selection import Selection, default_training, select, split_names
from ginfeed.data.tiles import FirstTiles, TiledSplit
from ginfeed.registry.core import faults
from ginfeed.registry.core.errors import ConfigError, DataError, Error, suggest
from ginfeed.registry.selectors.tiles import Grid
from ginfeed.registry.sources import file_fields
from ginfeed.registry.steps.selector_context import SelectorContext
from ginfeed.registry.steps.source import Source, Split
from ginfeed.registry.steps.step import Step

CLASS_FIELDS = {"label", "boxes_label"}


class DataSet:
    """A source as a config reads it. In a mixture it has a `name`, and `all_splits` gives those of every source.

    Slices and selectors work on whole examples. If the config or a pack has tiles, those are then taken of the result.
    """

    def __init__(
        self,
        source: Source,
        config: Config,
        name: str | None = None,
        all_splits: Callable[[], Iterator[Split]] | None = None,
    ) -> None:
        self.source, self._config, self._name = source, config, name
        self._selectors = [step for step in config.select if not step.entry.takes]
        self._tiling = next((step for step in config.select if step.entry.takes), None)
        self._all_splits = all_splits or self.splits
        self.open_splits: dict[str, Split] = {}  # as the source gives them
        self._tiled: dict[str, Split] = {}
        self._whole: dict[str, Split] = {}
        self._digests: dict[str, str] = {}
        self._selections: dict[tuple[str, bool, int], Selection] = {}

    def default_training(self, spec: str) -> bool | None:
        return default_training(spec, self.source)

    def splits(self) -> Iterator[Split]:
        """Each split's whole examples."""
        return map(self._whole_examples, self.source.splits)

    def split(self, spec: str) -> Split:
        """The unsliced split that a name such as `train[:90%]` is part of. It may join several."""
        if self._tiling:
            return self._joined(spec, self._tiled, self._tiles_of)
        return self._joined(spec, self.open_splits, self._open)

    def _whole_examples(self, spec: str) -> Split:
        """`split`, with an example for each image where that has tiles."""
        stored = self._joined(spec, self.open_splits, self._open)
        if all(part.tile_counts is None for part in _parts_of(stored)):
            return stored
        return self._joined(spec, self._whole, self._images_of)

    def _joined(self, spec: str, opened: dict[str, Split], open_one: Callable[[str], Split]) -> Split:
        names = split_names(spec, self.source)
        for name in names:
            if name not in opened:
                opened[name] = open_one(name)
        key = "+".join(names)
        if key not in opened:
            opened[key] = JoinedSplit({name: opened[name] for name in names})
        return opened[key]

    def _tiles_of(self, name: str) -> Split:
        assert self._tiling
        stored = self._joined(name, self.open_splits, self._open)
        with self._tiling.blamed():
            if stored.tile_counts is not None:
                raise ConfigError("the data is a pack of tiles already. Remove it from Pipeline.select.")
            return TiledSplit(stored, Grid.of(self._tiling.arguments), self._config)

    def _images_of(self, name: str) -> Split:
        stored = self.open_splits[name]
        return stored if stored.tile_counts is None else FirstTiles(stored, stored.tile_counts)

    def sampled_content(self) -> str:
        """What the fingerprint adds to the source's identity. Each split's part is of the time when it was opened."""
        if not self.source.needs_content_sample:
            return ""
        self.readable_splits()
        return repr(sorted(self._digests.items()))

    def readable_splits(self) -> list[Split]:
        """Opens all splits. One that cannot be read is left out, and says so when it is asked for."""
        for name in self.source.splits:
            try:
                if name not in self.open_splits:
                    self.open_splits[name] = self._open(name)
            except Error as error:
                faults.raise_if_machine_fault(error)
        return [self.open_splits[name] for name in self.source.splits if name in self.open_splits]

    def _open(self, name: str) -> Split:
        fields = self._config.fields
        split = self.source.open(name, fields)
        if self.source.needs_content_sample:
            files = sorted(field for field in fields if file_fields.is_file(fields, field))
            self._digests[name] = content_sample.digest_of(split, files)
        return split

    def selection(self, spec: str, training: bool) -> Selection:
        """The examples of a spec's slices that every selector keeps. It is empty only in a mixture."""
        count = len(self._selectors)
        whole = self._left(spec, training, count)
        if whole.split is self.split(spec):
            return whole
        key = spec, training, count + 1
        if key not in self._selections:
            tiles = whole.in_tiles(self.split(spec), tile_counts_of(self.split(spec)))
            self._selections[key] = self._selected(tiles, training, self._tiling) if self._tiling and tiles else tiles
        return self._selections[key]

    def _left(self, spec: str, training: bool, count: int) -> Selection:
        """What the first `count` selectors keep."""
        key = spec, training, count
        if key not in self._selections:
            kept = self._left(spec, training, count - 1) if count else select(spec, self._whole_examples(spec))
            if count and len(kept):
                kept = self._selected(kept, training, self._selectors[count - 1], count - 1)
            self._selections[key] = kept
        return self._selections[key]

    def _selected(self, selection: Selection, training: bool, step: Step, number: int = 0) -> Selection:
        """What a selector keeps, which comes after `number` others."""
        ctx = SelectorContext(
            indices=selection.all_indices(),
            splits=split_names(selection.name, self.source),
            training=training,
            source=self._name,
            class_names=self.source.class_names,
            _split=selection.split,
            _left=lambda mode: self._left(selection.name, mode, number).all_indices(),
            _name=step.name,
            _find=functools.partial(self._find, selection.split),
            _tile_contents=functools.partial(self._tile_contents, selection.split),
        )
        with step.blamed():
            is_kept = np.asarray(step.entry.function(ctx, **step.arguments))
            if is_kept.dtype != bool or is_kept.shape != ctx.indices.shape:
                raise ConfigError(
                    f"it must give one bool for each of ctx.indices, not {is_kept.dtype} {is_kept.shape}."
                )
        if not is_kept.any() and not self._name:
            raise DataError(f"{step.where}: {step!r} leaves no example of '{selection.name}'. Let it keep more.")
        return selection if is_kept.all() else selection.only(ctx.indices[is_kept])

    def _tile_contents(self, split: Split, what: str) -> np.ndarray:
        parts = [part for part in _parts_of(split) if isinstance(part, TiledSplit)]
        if what == "objects":
            return np.concatenate(list(map(tile_contents.have_objects, parts)))
        return np.concatenate([tile_contents.data_shares(part, self._config.missing_values) for part in parts])

    def _find(self, split: Split, names: Collection[str]) -> np.ndarray:
        found = origins.named(names, split)
        texts = {name: set(found.get(name, {}).values()) for name in names}
        others = (other for other in self._all_splits() if other is not split)
        # Only a name that is a whole origin cannot fit another.
        while (unsure := [name for name in names if name not in texts[name]]) and (
            other := next(others, None)
        ) is not None:
            for name, hits in origins.named(unsure, other).items():
                texts[name].update(hits.values())
        for name in names:
            if len(texts[name]) > 1:
                some = sorted(texts[name])[:2]
                raise ConfigError(
                    f"'{name}' fits {len(texts[name]):,} examples, such as {some}. Give more of its path."
                )
        if unknown := [name for name in names if not texts[name]]:
            raise ConfigError(
                f"no example of any split is called '{min(unknown)}' (names like this: {len(unknown):,}). Mend or "
                f"remove it. One example is '{split.describe(0)}'."
            )
        return np.array([index for hits in found.values() for index in hits], np.int64)


def tile_counts_of(split: Split) -> np.ndarray:
    """How many examples each image of a split has."""
    parts = _parts_of(split)
    return np.concatenate([np.ones(len(x), np.int64) if x.tile_counts is None else x.tile_counts for x in parts])


def _parts_of(split: Split) -> list[Split]:
    return list(split.parts.values()) if isinstance(split, JoinedSplit) else [split]


def with_classes(source: Source, selectors: Sequence[Step], fields: Collection[str]) -> Source:
    """The source with only the classes that the selectors name, in their order."""
    for step in (step for step in selectors if step.entry.renumbers):
        with step.blamed():
            wanted = list(map(str, step.arguments[str(step.entry.renumbers)]))
            known = list(source.class_names or map(str, range(source.num_classes or 0)))
            if not CLASS_FIELDS.intersection(fields):
                raise ConfigError(
                    "it needs 'label' or 'boxes_label' in Pipeline.fields. Add one; @label.drop_fields() can take it "
                    "out of the batch. For the classes of masks, use decode.mask.remap instead."
                )
            if not wanted or len(set(wanted)) < len(wanted):
                raise ConfigError("it must name at least one class, and none twice.")
            for name in wanted:
                if known.count(name) != 1:
                    if name in known:
                        raise ConfigError(f"several classes are called '{name}'. Give them names of their own.")
                    raise ConfigError(f"the data has no class '{name}'. {suggest(name, known, 'classes')}")
        label_of = {name: label for label, name in enumerate(wanted)}
        source = Relabeled(source, wanted, [label_of.get(name, -1) for name in known])
    return source
