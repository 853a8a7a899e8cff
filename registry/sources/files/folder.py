"""`folder:`, for images in folders: in one of the usual layouts, or wherever patterns say."""

from collections.abc import Mapping, Sequence

from ginfeed.registry.core import notices, similar_names
from ginfeed.registry.core.catalog import source
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.sources import filesystem
from ginfeed.registry.sources.files import listing
from ginfeed.registry.sources.files.folders import layouts
from ginfeed.registry.sources.files.folders.pattern_source import PatternSource
from ginfeed.registry.sources.files.folders.tree_source import TreeSource
from ginfeed.registry.sources.rules import accounting
from ginfeed.registry.steps.source import Source


@source(
    "folder", recognizes=lambda path: filesystem.is_folder(path) and listing.holds_image(path, "", by_extension=True)
)
def folder(
    location: str,
    *,
    class_names: Sequence[str] | None = None,
    patterns: Mapping[str, str] | None = None,
    list_file: str | None = None,
) -> Source:
    """Images in SPLIT/CLASS/FILE or CLASS/FILE, as torchvision's ImageFolder reads them, or in any layout by patterns.

    Without patterns, it also reads `images` with their masks in `masks`.

    Args:
        location: The folder that holds the splits or the classes, or that the patterns start from.
        class_names: The classes' names, in the order of their labels. By default, the sorted names in all splits.
        patterns: A path pattern for `image`, and for each of `mask`, `boxes` and the fields of FIELD_KINDS that the
            data has, such as 'images/{split}/{class}/{name}.jpg'. Placeholders pair the files. `*` matches within a
            name, and `**` across folders.
        list_file: Text files that name the images of each split, one a line, such as 'ImageSets/Main/{split}.txt'.
    """
    if not location:
        raise ConfigError("'folder:' needs a path after the colon.")
    if class_names is not None:
        class_names = [listing.nfc(name) for name in class_names]
        if len(set(class_names)) < len(class_names):
            raise ConfigError("source.folder.class_names names a class twice.")
    root = location if filesystem.is_remote(location) else filesystem.absolute(location)
    if patterns is None and list_file is not None:
        raise ConfigError(
            "source.folder.list_file chooses among the images that patterns find. Bind those too, as in "
            "source.folder.patterns = {'image': 'images/{name}.jpg', 'mask': 'masks/{name}.png'}."
        )
    if patterns is None:
        found = _usual_layout(root, class_names)
    else:
        found = PatternSource(root, patterns, list_file, class_names)
    accounting.check_split_names(root, found.splits)
    for one, other in similar_names.similar_splits(found.splits):
        text = f"'{one}' and '{other}' are read as two."
        notices.warn("similar_splits", root, text, "If they are one split, spell them alike.")
    return found


def _usual_layout(root: str, class_names: Sequence[str] | None) -> Source:
    prefixes = layouts.split_folders(root)
    prefixes = layouts.inside_wrappers(root, prefixes)
    subfolders = {prefix: layouts.subfolders(root, prefix) for prefix in prefixes.values()}
    if patterns := layouts.implied_patterns(root, subfolders):
        return PatternSource(root, patterns, None, class_names)
    return TreeSource(root, prefixes, subfolders, class_names)
