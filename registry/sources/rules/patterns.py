"""Parses and matches path patterns such as `images/{split}/**/{name}.*`."""

import itertools
import re
import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from ginfeed.registry.core.errors import ConfigError, suggest
from ginfeed.registry.core.text import nfc
from ginfeed.registry.sources import file_fields, listing
from ginfeed.registry.sources.rules.frames import FRAME

ANY_FOLDERS = "_folders"  # the placeholder that holds what `**/` matched
MAX_WILDCARDS = 6  # in one name, since each multiplies the ways to match it

_WILDCARD = re.compile(r"(\*\*/|\*|\{[^\W\d_]\w*\})")
_ANY_STEM = re.compile(r"(?:\*|\{\w+\})(\.\*|\.\w+)?")
_USUAL_FIELDS = ("image", "mask", "boxes")
_EXAMPLE = "{'image': 'images/{split}/{name}.jpg', 'mask': 'masks/{split}/{name}.png'}"
# Placeholders that are easily written for the two that have a meaning.
_MEANT = dict.fromkeys(["class", "classes", "class_name", "classname", "label", "labels", "cls"], "class")
_MEANT |= dict.fromkeys(["split", "splits", "split_name"], "split")
_ANY_CASE = ("xml", "txt")  # extensions of annotations, whose files must not be missed


class Matches(NamedTuple):
    """The files of one folder that fit one pattern."""

    folder: str  # from the root, with a final slash
    values: Mapping[str, str]  # of the placeholders that all of them share
    name_regex: re.Pattern[str]  # its groups are the other placeholders
    joined_names: str  # with slashes between them, in a quarter of a list's memory

    @property
    def size(self) -> int:
        return self.joined_names.count("/") + 1

    def names(self) -> list[str]:
        return self.joined_names.split("/")

    def paths(self) -> list[str]:
        return (self.folder + self.joined_names.replace("/", "\0" + self.folder)).split("\0")

    def has(self, placeholder: str) -> bool:
        return placeholder in self.values or placeholder in self.name_regex.groupindex

    def column(self, placeholder: str) -> list[str]:
        """Each file's value of a placeholder."""
        if placeholder in self.values:
            return [self.values[placeholder]] * self.size
        found = map(self.name_regex.fullmatch, nfc(self.joined_names).split("/"))
        return [match[placeholder] for match in found if match]

    def by(self, placeholder: str) -> dict[str, "Matches"]:
        """The files, grouped by their value of a placeholder."""
        if placeholder in self.values:
            return {self.values[placeholder]: self}
        rows = itertools.groupby(sorted(zip(self.column(placeholder), self.names(), strict=True)), lambda row: row[0])
        return {value: self.only(name for _, name in group) for value, group in rows}

    def around(self, placeholder: str, pattern: "Pattern") -> list[tuple[str, str, str]]:
        """Each path in three parts: what is before a placeholder's value, that, and what is after it."""
        if placeholder in self.values:
            start, end = pattern.span_in_folder(self.folder, placeholder)
            return [(path[:start], path[start:end], path[end:]) for path in self.paths()]
        parts = []
        for name in self.names():
            start, end = _span(self.name_regex, name, placeholder)
            parts.append((self.folder + name[:start], name[start:end], name[end:]))
        return parts

    def only(self, names: Iterable[str]) -> "Matches":
        """Some of the files, and at least one."""
        return self._replace(joined_names="/".join(names))


def paths_of(files: Iterable[Matches]) -> list[str]:
    return [path for each in files for path in each.paths()]


def among(files: Iterable[Matches], paths: Container[str]) -> list[Matches]:
    """Those of the files that have one of these paths."""
    kept = []
    for each in files:
        names = [name for name in each.names() if each.folder + name in paths]
        if names:
            kept.append(each.only(names))
    return kept


class Pattern:
    """The pattern of a file's path. A folder is matched once, and then only the names of its files."""

    def __init__(self, text: str) -> None:
        self.text = text
        *folders, self._name = text.split("/")
        self.stem = re.sub(r"\.(\w+|\*)$", "", self._name)  # the pattern of a file's name, without its extension
        pieces = _WILDCARD.split(text)
        self.placeholders = list(dict.fromkeys(piece[1:-1] for piece in pieces[1::2] if piece[0] == "{"))
        self.literal_length = sum(map(len, pieces[::2]))
        self._folder = re.compile(_regex(text.removesuffix(self._name), {}))
        fixed = [f"{name}/" for name in itertools.takewhile("**".__ne__, folders)]
        self._starts = [re.compile(_regex("".join(fixed[:depth]), {})) for depth in range(len(fixed) + 1)]

    def enters(self, folder: str) -> bool:
        """Whether files in or under a folder could fit."""
        depth = folder.count("/")
        if depth >= len(self._starts) and "**" not in self.text:
            return False
        return bool(self._starts[min(depth, len(self._starts) - 1)].match(nfc(folder)))

    def match(self, folder: str, inside: listing.Contents, start: str = "") -> Matches | None:
        """The files that fit in a folder under `start`, the folder that the pattern starts from."""
        found = self._folder.fullmatch(nfc(folder.removeprefix(start)))
        if not found:
            return None
        has_extension = "." in _WILDCARD.split(self._name)[-1]
        names = inside.images + inside.others if has_extension else inside.images
        values = found.groupdict()
        regex, joined = self._name_regex(values), "/".join(names)
        # The usual patterns, `*`, `{name}.*` and `{name}.png`, can accept a whole folder with no call for each file.
        plain = None if any(f"{{{name}}}" in self._name for name in values) else _ANY_STEM.fullmatch(self._name)
        if not plain or (has_extension and f"{joined}/".count(f"{plain[1]}/") < len(names)):
            joined = "/".join(itertools.compress(names, map(regex.fullmatch, nfc(joined).split("/"))))
        return Matches(folder=folder, values=values, name_regex=regex, joined_names=joined) if joined else None

    def span_in_folder(self, folder: str, placeholder: str) -> tuple[int, int]:
        return _span(self._folder, folder, placeholder)

    def nearly_fits(self, path: str) -> bool:
        """Whether a file would fit but for case, its extension or its depth, or a folder holds files that might."""
        *folders, name = nfc(path).split("/")
        above = self.text.removesuffix(self._name)
        if not name:
            return bool(above and re.match(_regex(above, {}), path, re.I))
        # A file may lie too high, as one beside the class folders does. At the top, it is a logo or a figure.
        is_placed = bool(folders) and self.enters("/".join([*folders, ""]))
        is_placed = is_placed or bool(self._folder.fullmatch(path.removesuffix(name)))
        return is_placed and bool(re.fullmatch(_regex(self.stem, {}) + r"(\.\w+)?", name, re.I))

    @property
    def mark(self) -> str:
        """The longest text that it asks for in a file's name, such as `_mask`."""
        return max(_WILDCARD.split(self.stem)[::2], key=len)

    def fits_but_for_case(self, path: str) -> bool:
        return bool(re.fullmatch(_regex(self.text, {}), nfc(path), re.I))

    def _name_regex(self, values: Mapping[str, str]) -> re.Pattern[str]:
        stem, dot, extension = self._name.rpartition(".")
        if dot and extension.lower() in _ANY_CASE:
            return re.compile(rf"{_regex(stem, values)}\.(?i:{extension})")
        if not self._name.endswith(".*"):
            return re.compile(_regex(self._name, values))
        # A final `.*` is the extension, which a name with no dot does without.
        return re.compile(rf"(?:(?=[^.]*\.)(?P<_dot>))?+{_regex(self._name[:-2], values)}(?(_dot)\.[^.]*)")


def _span(regex: re.Pattern[str], text: str, placeholder: str) -> tuple[int, int]:
    """Where a placeholder's value lies in a text that fits. Texts are matched in NFC, and may be stored in NFD."""
    composed = nfc(text)
    found = regex.fullmatch(composed)
    assert found
    if composed == text:
        return found.span(placeholder)
    start, end = (len(unicodedata.normalize("NFD", composed[:place])) for place in found.span(placeholder))
    return start, end


def _regex(text: str, values: Mapping[str, str]) -> str:
    """Each wildcard takes as much as it can, except that `{split}` takes as little."""
    known, regex = {f"{{{name}}}": re.escape(value) for name, value in values.items()}, ""
    known |= {"*": "[^/]*", "**/": f"(?P<{ANY_FOLDERS}>(?:[^/]+/)*)"}
    for place, piece in enumerate(_WILDCARD.split(text)):
        if place % 2 == 0 or piece in known:
            regex += known[piece] if place % 2 else re.escape(piece)
        else:
            regex += "(?P<split>[^/]+?)" if piece == "{split}" else f"(?P<{piece[1:-1]}>[^/]+)"
            known[piece] = f"(?P={piece[1:-1]})"
    return regex


def parse(texts: Mapping[str, str]) -> dict[str, Pattern]:
    """The patterns of `source.folder.patterns`, or a `ConfigError` if they could pair no files."""
    if "label" in texts:
        raise ConfigError(
            "source.folder.patterns has the field 'label'. For a class, put {class} in the pattern of 'image'. For "
            "files of ids or of objects, call the field 'mask' or 'boxes'."
        )
    if "image" not in texts:
        hints = (suggest(field, _USUAL_FIELDS, "usual fields") for field in texts if field not in _USUAL_FIELDS)
        raise ConfigError(f"source.folder.patterns needs a pattern for 'image', as in {_EXAMPLE}. {next(hints, '')}")
    patterns: dict[str, Pattern] = {}
    for field in sorted(texts, key="image".__ne__):
        text = re.sub(r"(^|/)\*\*(?=[^/]*$)", r"\1**/*", nfc(texts[field]).removeprefix("./"))
        problem = _syntax_problem(text)
        if not problem:
            patterns[field] = Pattern(text)
            problem = _pairing_problem(field, patterns[field], patterns["image"].placeholders)
        if problem:
            raise ConfigError(f"source.folder.patterns['{field}'] is {texts[field]!r}. {problem}")
    return patterns


def check_kinds(patterns: Iterable[str], fields: Sequence[str]) -> None:
    """Raises for a pattern whose files nothing would decode. Those of a field that is declared 'other' stay bytes."""
    for field in patterns:
        is_known = field == "boxes" or file_fields.is_file(fields, field)
        if not is_known and file_fields.declared(fields).get(field) not in ("text", "other"):
            raise ConfigError(
                f"source.folder.patterns has the field '{field}', and nothing says what its files are. "
                f"{file_fields.how_to_declare(fields, field)} {suggest(field, _USUAL_FIELDS, 'usual fields')}"
            )


def _syntax_problem(text: str) -> str:
    names = text.split("/")
    if text.startswith(("/", "~/")) or "://" in text or ".." in names:
        return "A pattern starts from the data's folder and stays in it. Give as data a folder that holds all."
    if "\\" in text or not all(names):
        return "Separate folders with one /, and end with the files' names, as in 'images/{name}.jpg' or 'images/*'."
    if text.count("**") > min(names.count("**"), 1):
        return "** can stand once, for whole folders, as in 'images/**/{name}.jpg'."
    if re.search(r"[{}]", _WILDCARD.sub("", text)):
        return "Braces hold one word, as in {name}. For any extension, or for a brace itself, write *."
    for name in names:
        if name == "**":
            continue
        pieces = _WILDCARD.split(name)
        if len(pieces[1::2]) > MAX_WILDCARDS:
            return f"'{name}' has more than {MAX_WILDCARDS} wildcards. One {{name}} can stand for several parts."
        if not all(pieces[2:-1:2]):
            return f"In '{name}', nothing says where one wildcard ends and the next starts. Put text between."
    return ""


def _pairing_problem(field: str, pattern: Pattern, known: Sequence[str]) -> str:
    # A video's file has no {frame}, though its masks have.
    unknown = [name for name in pattern.placeholders if name not in (*known, FRAME)]
    if unknown:
        return f"The pattern of 'image' has no {{{unknown[0]}}} to pair it by. Add it there, or write * for it here."
    if field != "image" and not set(pattern.placeholders) & set(known) - {"split"}:
        return f"Nothing pairs its files with images. Put {{name}} in both, as in {_EXAMPLE}."
    if field == "boxes" and not pattern.text.lower().endswith((".xml", ".txt")):
        return "End it in .xml, for Pascal VOC, or .txt, for YOLO. For JSON, use coco: or labelme:."
    for name in pattern.placeholders:
        meant = _MEANT.get(name.lower(), name)
        if meant != name:
            return f"Only {{{meant}}} gives the {meant}. Write that for {{{name}}}, or another word if it is not meant."
    return ""
