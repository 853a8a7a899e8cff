"""Works out the patterns that fit a folder, for messages. Nothing is read by them.

It takes one annotation file and its image, turns their paths into patterns in a few ways, and tries each on all files.
"""

import collections
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.registry.sources import filesystem
from ginfeed.registry.sources.files import box_files, listing
from ginfeed.registry.sources.files.folders import patterns, split_lists, words
from ginfeed.registry.sources.files.folders.file_set import FileSet

_MOST_EXAMPLES = 6
_TOKEN = re.compile(r"\d+|[^\W\d_]+")
_CLASS_AND_NUMBER = re.compile(r"([^\W\d].*)([._-])\d+")  # as in cat.1 and great_pyrenees_12
_NOT_CLASSES = {"object", "instance", "instances", "color", "colour"}  # as VOC and Cityscapes name other masks


class Advice(NamedTuple):
    """Bindings that read a folder."""

    patterns: dict[str, str]
    list_file: str | None = None
    example: str = ""  # a sentence on one pair of files
    is_complete: bool = True  # false if it leaves an image without a mask

    def __str__(self) -> str:
        hint = " (write {class} for {folder} if that is the label)" * ("{folder}" in self.patterns["image"])
        lists = f"\n  source.folder.list_file = {self.list_file!r}" if self.list_file else ""
        return f"{self.example}To read the files so, bind{hint}:\n  source.folder.patterns = {self.patterns!r}{lists}"


def in_words(advice: Sequence[Advice]) -> str:
    return "\n".join(map(str, advice)) or "Say where the files lie with source.folder.patterns."


def propose(root: str, fields: Collection[str] = ()) -> list[Advice]:
    """Advice for masks and for boxes, as far as the folder has them, or else for the images alone.

    `fields` are those that the pipeline asks for, if that is known. They come first.
    """
    tree = _Tree(root)
    found = [
        tree.advise(field, "label" in fields) for field in sorted(["mask", "boxes"], key=lambda f: f not in fields)
    ]
    return [each for each in found if each] or tree.advise_images()


class _Tree:
    """All files under a folder. `paths` has them by the field that their names suggest."""

    def __init__(self, root: str) -> None:
        self._root, self._folders = root, dict(listing.walk(root, ""))
        self._paths: dict[str, list[str]] = {"image": [], "mask": [], "boxes": []}
        holds_masks = {"": False}
        for folder, inside in self._folders.items():
            marked = words.annotation_folders(inside.folders, beside_images=bool(inside.images))
            for name in inside.folders:
                is_inherited = holds_masks[folder] and not words.is_for_images(name)
                holds_masks[f"{folder}{name}/"] = name in marked or is_inherited
            images = sorted(filter(filesystem.IMAGE_NAME.fullmatch, inside.images))
            masks = images if holds_masks[folder] else words.mask_files(images) or words.twin_files(images)
            boxes = [name for name in inside.others if name.lower().endswith(".xml")] or self._yolo_files(folder)
            for field, names in {"image": set(images).difference(masks), "mask": masks, "boxes": boxes}.items():
                self._paths[field] += [folder + name for name in sorted(names)]
        self._image_folders = {path.rpartition("/")[0] + "/" for path in self._paths["image"]}

    def advise_images(self) -> list[Advice]:
        paths = [path for path in self._paths["image"] if "/images/" in f"/{path.lower()}"] or self._paths["image"]
        if not paths:
            return []
        # The images of a split for testing may lie in no class folder, and one at the top may be a logo.
        depths = collections.Counter(path.count("/") for path in paths if "test" not in path.lower())
        depth = max(depths, key=lambda each: (depths[each], each), default=paths[0].count("/"))
        texts = self._generalized(next(path for path in paths if path.count("/") == depth), ["{class}"])
        found = Advice({"image": "/".join([*_before_vague(texts), "**/*"])})
        numbered = [_CLASS_AND_NUMBER.fullmatch(_stem(path)) for path in paths if "test" not in path.lower()]
        starts = {match.groups() for match in numbered if match}
        if "{class}" not in texts and all(numbered) and len(starts) > 1 == len({sign for _, sign in starts}):
            found = Advice({"image": "/".join([*texts, f"{{class}}{starts.pop()[1]}{{name}}.*"])})
        if not any("{split}" in text for text in texts) and (listed := self._listed(self._file_set(found), "image")):
            found = found._replace(list_file=listed[0])
        return [found]

    def advise(self, field: str, with_classes: bool) -> Advice | None:
        """The patterns that pair most images with a file of `field`, preferring those that leave none without."""
        by_kind: dict[tuple[object, ...], list[str]] = collections.defaultdict(list)
        for path in self._paths[field]:
            kind = (name for name in re.findall(r"[^\W_]+", path) if words.annotation_words(name))
            by_kind[bool(words.words(path) & _NOT_CLASSES), *(re.sub(r"\d", "", name) for name in kind)].append(path)
        examples = [path for kind in sorted(by_kind, key=str)[:_MOST_EXAMPLES] for path in by_kind[kind][:2]]
        candidates = {
            (image_pattern, pattern): f"{path} looks like the {field} of {image}. "
            for path in reversed(examples)
            for image, image_pattern, pattern in self._candidates(path, with_classes)
        }
        tried = [self._tried(Advice({"image": i, field: p}, None, text), field) for (i, p), text in candidates.items()]
        if not (ranked := sorted(filter(None, tried), key=lambda each: each[0], reverse=True)):
            return None
        (rank, best), text = ranked[0], ""
        rivals = {each.patterns[field] for r, each in ranked if r[:3] == rank[:3] and each.example != best.example}
        for rival in sorted(each for each in rivals if words.words(each) != words.words(best.patterns[field]))[:1]:
            text = f"So do the files '{rival}'; see which are meant. "
        return best._replace(example=best.example + text)

    def _candidates(self, path: str, with_classes: bool) -> Iterator[tuple[str, str, str]]:
        """The image that an annotation file is likeliest for, with patterns for the two."""
        stem, folders = _stem(path), path.split("/")[:-1]
        tokens = list(_TOKEN.finditer(stem))
        cores = {stem[a.start() : b.end()] for a, b in itertools.product(tokens[:4], tokens[-4:])}
        cores |= {stem, *(stem[: token.start() - 1] for token in tokens[1:][-3:])}  # `a (1)` of `a (1)_mask`
        for core in sorted(filter(None, cores), key=lambda core: (-len(core), core)):
            whole = re.compile(rf"(.*?(?<![^\W_])|\D*?(?=\d)){re.escape(core)}((?![^\W_]).*|(?<=\d)\D*)", re.S)
            if images := [each for each in self._paths["image"] if core in each and whole.fullmatch(_stem(each))]:
                break
        else:  # as image.png and mask.png, in a folder for each example
            images, core = [each for each in self._paths["image"] if each.split("/")[:-1] == folders], "/"
            images *= len(images) == 1 and words.is_for_images(_stem(images[0]))
        if not images:
            return
        image = min(images, key=lambda each: (-len(set(folders) & set(each.split("/"))), len(_stem(each))))
        image_name, name = ("{name}".join(map(_literal, _stem(each).split(core, 1))) for each in (image, path))
        extensions = {os.path.splitext(each)[1] for each in self._paths["mask"]}
        name += ".*" if path in self._paths["mask"] and len(extensions) > 1 else os.path.splitext(path)[1]
        image_folders = image.split("/")[:-1]
        texts = self._generalized(image, ["{class}"] * (with_classes and "{name}" in name) + ["{folder}"])
        shared = {value: text for value, text in zip(image_folders, texts, strict=True) if text[0] == "{"}
        own = self._generalized(path, [], shared)
        if not any("{split}" in text for text in texts):
            own = [text.replace("{split}", "*") for text in own]
        # A folder that the annotations do not mirror may be the only one that they are for.
        narrow = [t if "{split}" in t or t in own else _literal(v) for v, t in zip(image_folders, texts, strict=True)]
        deep = [[*_before_vague(each, "{folder"), "**"] for each in (texts, own)]
        for above, above_own in ((texts, own), (narrow, own), deep):
            yield image, "/".join([*above, f"{image_name}.*"]), "/".join([*above_own, name])

    def _generalized(
        self, path: str, placeholders: Sequence[str], shared: Mapping[str, str] | None = None
    ) -> list[str]:
        """A pattern for each folder of a path. Those that vary take `placeholders`, or their own in `shared`."""
        texts: list[str] = []
        free = itertools.chain(placeholders, (f"{{folder{n}}}" for n in itertools.count(2)))
        for depth, name in enumerate(names := path.split("/")[:-1]):
            siblings = self._folders["".join(f"{each}/" for each in names[:depth])].folders
            marked, enters = words.annotation_folders(siblings), patterns.Pattern("/".join([*texts, "**/*"])).enters
            around = [words.around_split_word(each) for each in siblings if (each in marked) == (name in marked)]
            is_split = 2 * sum(map(bool, around)) >= len(around) or words.look_like_splits(siblings)
            if is_split and (own := words.around_split_word(name)):
                is_usual = all(each in (own, None) for each in around) or around.count(own) > 1
                texts.append(f"{_literal(own[0])}{{split}}{_literal(own[1])}" if is_usual else "{split}")
            elif name in marked or (words.is_for_images(name) and sum(map(words.is_for_images, siblings)) == 1):
                texts.append(_literal(name))
            elif shared is not None:
                texts.append(shared.get(name, "*" if len(siblings) > 1 and texts else _literal(name)))
            else:
                values = {f.split("/")[depth] for f in self._image_folders if f.count("/") > depth and enters(f)} - {""}
                is_class = placeholders[0] == "{class}" and "{split}" in "".join(texts[-1:])
                texts.append(next(free) if len(values) > 1 or is_class else _literal(name))
        return texts

    def _tried(self, advice: Advice, field: str) -> tuple[tuple[float, ...], Advice] | None:
        """How well some patterns do, and the advice with the lists that go with them. None if they pair too little."""
        try:
            files = self._file_set(advice)
        except ConfigError:
            return None
        images, pairing = files.files["image"], files.pairing(field)
        if pairing.rivals or len(pairing.orphans) >= len(pairing.by_key) - len(pairing.orphans):
            return None
        if "split" not in files.patterns["image"].placeholders and (listed := self._listed(files, field)):
            advice, images = advice._replace(list_file=listed[0]), listed[1]
        paths = pairing.paths([each for each in images if "test" not in each.values.get("split", "").lower()] or images)
        pairs, text = len(set(pairing.paths(images)) - {None}), advice.patterns[field]
        is_one_to_one = len(set(paths) - {None}) == len(paths) - paths.count(None) * (field == "boxes")
        rank = is_one_to_one, not words.words(text) & _NOT_CLASSES, pairs, "label" in text.lower(), "**" not in text
        advice = advice._replace(is_complete=field == "boxes" or all(paths))
        return (*rank, -paths.count(None), "{class}" in advice.patterns["image"]), advice

    def _file_set(self, advice: Advice) -> FileSet:
        def walk(enters: Callable[[str], bool]) -> Iterator[tuple[str, listing.Contents]]:
            return ((folder, inside) for folder, inside in self._folders.items() if enters(folder))

        return FileSet(self._root, patterns.parse(advice.patterns), walk=walk)

    def _listed(self, files: FileSet, field: str) -> tuple[str, list[patterns.Matches]] | None:
        """The longest list for training whose images all have a file of `field`: its pattern, and those images."""
        found = []
        for folder, inside in self._folders.items():
            for name in sorted({"train.txt", "trainval.txt"}.intersection(inside.others))[:1]:
                try:
                    listed = split_lists.ImageNames(files.files["image"]).read(
                        filesystem.join(self._root, folder + name)
                    )
                except DataError:
                    continue
                is_paired = field == "image" or all(files.pairing(field).paths(listed.images))
                if listed.images and not listed.unknown and is_paired:
                    found.append((f"{folder}{{split}}.txt", listed.images))
        return max(found, key=lambda each: len(patterns.paths_of(each[1])), default=None)

    def _yolo_files(self, folder: str) -> list[str]:
        """A folder's text files, unless they hold something else, such as captions."""
        texts = sorted(
            n for n in self._folders[folder].others if n.endswith(".txt") and n not in box_files.CLASSES_FILES
        )
        for name in texts[:20]:
            with filesystem.open_file(filesystem.join(self._root, folder + name)) as file:
                if box_files.YOLO_LINE.match(file.read(200)):
                    return texts
        return []


def _before_vague(texts: Sequence[str], vague: str = "{folder2") -> list[str]:
    return list(itertools.takewhile(lambda text: not text.startswith((vague, "*")), texts))


def _literal(text: str) -> str:
    """A pattern that matches this text."""
    return re.sub(r"[{}*\\]+", "*", listing.nfc(text))


def _stem(path: str) -> str:
    return os.path.splitext(path.rpartition("/")[2])[0]
