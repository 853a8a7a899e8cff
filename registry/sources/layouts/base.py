"""`Layout`, the base of every layout, and the errors to which `advice/` adds the bindings that work."""

import abc
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources.manifest import Manifest
from ginfeed.registry.sources.rules.classes import Classes


class Doubt(NamedTuple):
    """A sign that a folder holds more than was understood. It is an error if patterns are found that give `field`."""

    problem: str
    field: str
    otherwise: str  # what to bind if the folder was understood rightly
    needs_look: bool = False  # whether files count as masks only if they look like masks


class Layout(abc.ABC):
    """Where a data set's files lie, and what its annotations say. It sees one state of them, however often it is asked.

    `fields` are those that the pipeline asks for. A manifest may have more.
    """

    kind: str  # chooses what `identity.py` hashes
    location: str
    splits: Sequence[str]
    keypoint_pairs: Sequence[tuple[int, int]] | None = None

    @abc.abstractmethod
    def classes(self, fields: Sequence[str]) -> Classes:
        """The classes of all splits."""

    @abc.abstractmethod
    def listed(self, split: str, fields: Sequence[str]) -> Manifest:
        """A split as its files state it, which is what the fingerprint covers."""

    def manifest(self, split: str, fields: Sequence[str]) -> Manifest:
        """A split as a pipeline reads it. This is the place to check it, and to tell what is left out."""
        return self.listed(split, fields)

    def of_clips(self) -> "Layout":
        """The layout for a config that reads clips, in which the files of a video's frames are one example."""
        return self

    def doubts(self, split: str, fields: Sequence[str]) -> Iterable[Doubt]:
        return ()


class UnclearFolderError(DataError):
    """A folder is not in the layout that was expected. `otherwise` follows the patterns that fit it."""

    def __init__(self, problem: str, root: str, fields: Sequence[str] = (), otherwise: str = "") -> None:
        super().__init__(problem)
        self.root, self.fields, self.otherwise = root, fields, otherwise


class Place(NamedTuple):
    """Where the images of a list were found."""

    folder: str
    path: str  # of the first one from that folder, which may be only the end of what the list says
    extension: str  # that the list leaves out


class ImagesNotFoundError(DataError):
    """The images that a file lists are not where they were expected.

    Args:
        problem: The start of the message.
        near: The folder around which to search.
        paths: As they are listed.
        remedy: What to do about places that hold them, or '' if these cannot help.
        otherwise: What to do if there is none.
    """

    def __init__(
        self, problem: str, near: str, paths: Sequence[str], remedy: Callable[[Sequence[Place]], str], otherwise: str
    ) -> None:
        super().__init__(problem)
        self.near, self.paths, self.remedy, self.otherwise = near, paths, remedy, otherwise
