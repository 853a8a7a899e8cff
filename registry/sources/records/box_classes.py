"""Numbers the classes of boxes from 0, for records that give each box a name, or an id of the data's own."""

import dataclasses
import itertools
import json
from collections.abc import Collection, Iterator, Mapping, Sequence

import tensorflow as tf

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources.records import label_maps, record_boxes
from ginfeed.registry.sources.records.record_fields import checked
from ginfeed.registry.sources.records.record_index import Records

Label = tuple[int | None, str]  # a box's id and its name. Either may be missing


@dataclasses.dataclass(frozen=True)
class BoxClasses:
    """The classes of a data set's boxes, in the order of their numbers."""

    ids: tuple[int, ...] | None  # the data's own
    aliases: tuple[tuple[str, ...], ...]  # each one's names, with the one to show first

    @property
    def names(self) -> tuple[str, ...] | None:
        if not any(self.aliases):
            return None
        ids = self.ids or range(len(self.aliases))
        return tuple(names[0] if names else str(own_id) for own_id, names in zip(ids, self.aliases, strict=True))

    def numbers(self, labels: tf.Tensor, key: str) -> tf.Tensor:
        """The int64 class number of each of a record's ids, or of each of its names."""
        table = self._by_name() if labels.dtype == tf.string else self._by_id()
        matches = labels[:, None] == tf.constant(list(table), labels.dtype)
        found = tf.gather(tf.constant(list(table.values()), tf.int64), tf.where(matches)[:, 1])
        return checked(found, tf.size(found) == tf.size(labels), f"a box under '{key}' has none of the data's classes.")

    def numbers_of(self, labels: Collection[Label]) -> Iterator[int | None]:
        """Each label's class number, or None if it has no class, or its id and its name are of different ones."""
        by_id, by_name = self._by_id(), self._by_name()
        for own_id, name in labels:
            number = by_name.get(name) if own_id is None else by_id.get(own_id)
            yield number if number is None or not name or name in self.aliases[number] else None

    def _by_id(self) -> dict[int, int]:
        return {own_id: number for number, own_id in enumerate(self.ids or ())}

    def _by_name(self) -> dict[str, int]:
        return {name: number for number, names in enumerate(self.aliases) for name in names}


def labels_in(splits: Sequence[Records], id_key: str, name_key: str) -> dict[Label, str]:
    """The distinct labels of all boxes, each with a shard that has it. This reads the data once, and is cached."""
    found: dict[Label, str] = {}
    for records in splits:

        def build(shard: str, records: Records = records) -> bytes:
            labels = (_labels(example, id_key, name_key) for example in records.examples(shard))
            return json.dumps(list(dict.fromkeys(itertools.chain.from_iterable(labels)))).encode()

        entries = records.of_each_shard(f"classes:{[id_key, name_key]}", build, "Reading classes")
        for shard, entry in zip(records.shards, entries, strict=True):
            for own_id, name in json.loads(entry):
                found.setdefault((own_id, name), shard)
    return found


def of_names(labels: Collection[Label]) -> BoxClasses:
    """The classes that the labels alone give: by rising id or, if there are no ids, in the order of their names."""
    ids = sorted({own_id for own_id, _ in labels if own_id is not None})
    if not ids:
        return BoxClasses(ids=None, aliases=tuple((name,) for name in sorted({name for _, name in labels})))
    names = {own_id: (name,) for own_id, name in reversed(list(labels)) if name}
    return BoxClasses(ids=tuple(ids), aliases=tuple(names.get(own_id, ()) for own_id in ids))


def of_detection_records(labels: Mapping[Label, str], label_map: str | None, shards: Sequence[str]) -> BoxClasses:
    """The classes of Object Detection API records: those of `label_map`, or else those that their boxes have."""
    if label_map:
        return _of_label_map(label_map, labels)
    classes = of_names(labels)
    misfit = _misfit(classes, labels)
    if misfit:
        other = next((f"{_shown(x)} in {at}" for x, at in labels.items() if x[0] == misfit[0] and x[1]), "")
        raise DataError(
            f"{labels[misfit]} has a box with {_shown(misfit)}, but "
            f"{f'there is also one with {other}' if misfit[0] is not None else 'no box has an id for that name'}. "
            "Write the records with one label map, or take the ids as they are: bind source.tfrecord.features = "
            f"{{'boxes_label': '{record_boxes.API_IDS}'}}."
        )
    # A label map is not used unasked, since the fingerprint of released configs does not cover it.
    for path in label_maps.beside(shards):
        try:
            mapped = _of_label_map(path, labels)
        except DataError:
            notices.unused(path, "It is no label map of these records.")
            continue
        if (mapped.ids, mapped.names) != (classes.ids, classes.names):
            text = "The classes are those that the boxes have, and this label map has other names, ids or classes."
            notices.warn("unread_label_map", path, text, f"To use it, bind source.tfrecord.label_map = {path!r}.")
        return classes
    ids = classes.ids
    if ids and (ids[0] > 1 or ids[-1] - ids[0] >= len(ids)):
        text = f"The boxes use only {len(ids):,} of the ids up to {ids[-1]:,}, and those become 0 to {len(ids) - 1:,}."
        remedy = "So that other records get the same numbers, bind source.tfrecord.label_map to the .pbtxt file."
        notices.warn("class_id_gaps", shards[0], text, remedy)
    return classes


def _of_label_map(path: str, labels: Mapping[Label, str]) -> BoxClasses:
    label_map = label_maps.read(path)
    if "background" in label_map.get(0, ()) and not any(own_id == 0 or name == "background" for own_id, name in labels):
        del label_map[0]  # the API reserves this item
    classes = BoxClasses(ids=tuple(label_map), aliases=tuple(label_map.values()))
    misfit = _misfit(classes, labels)
    if misfit:
        raise DataError(
            f"{path} has no item with {_shown(misfit)}, which a box in {labels[misfit]} has. Add it, or remove "
            "source.tfrecord.label_map."
        )
    return classes


def _misfit(classes: BoxClasses, labels: Collection[Label]) -> Label | None:
    return next((x for x, number in zip(labels, classes.numbers_of(labels), strict=True) if number is None), None)


def _shown(label: Label) -> str:
    own_id, name = label
    parts = ["" if own_id is None else f"the id {own_id}", f"the name {name!r}" if name else ""]
    return " and ".join(filter(None, parts))


def _labels(example: tf.train.Example, id_key: str, name_key: str) -> list[Label]:
    ids = [each for each in record_boxes.values(example, id_key) if isinstance(each, int)]
    names = [each.decode(errors="replace") for each in record_boxes.values(example, name_key) if type(each) is bytes]
    if not ids:
        return [(None, name) for name in names if name]
    return list(zip(ids, names if len(names) == len(ids) else [""] * len(ids), strict=True))
