"""Finds what a gin file names: other gin files, presets, and Python modules."""

import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ginfeed.registry.core import catalog
from ginfeed.registry.core.errors import ConfigError, suggest

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the presets inside the package; a checkout holds them beside it.
PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "gin"

_local_modules: dict[str, Path] = {}  # the folder of each module that was found beside a gin file or where we run


def presets() -> dict[str, list[Path]]:
    """The files of each preset's name. A name that has several cannot be used."""
    found: dict[str, list[Path]] = {}
    for folder in _preset_folders():
        for path in folder.rglob("*.gin"):
            found.setdefault(path.relative_to(folder).as_posix(), []).append(path)
    return dict(sorted(found.items()))


def preset_name(path: Path) -> str | None:
    """The name of the preset at a path, or None for a file of the user's own."""
    folders = (folder for folder in _preset_folders() if path.is_relative_to(folder))
    return next((path.relative_to(folder).as_posix() for folder in folders), None)


def find_file(name: str | os.PathLike[str], folders: Sequence[Path], where: str) -> Path:
    """Finds a gin file: in `folders`, and then among the presets of ginfeed and of plugins."""
    for folder in folders:
        if (path := folder / Path(name).expanduser()).is_file():
            return path.resolve()
    candidates = {owner: folder / name for folder, owner in _preset_folders().items() if (folder / name).is_file()}
    if len(candidates) > 1:
        both = " and ".join(f"'{owner}' ({path})" for owner, path in candidates.items())
        raise ConfigError(f"{where}: '{name}' is a preset of {both}. Give the path of the one you mean.")
    if candidates:
        return candidates.popitem()[1].resolve()
    siblings = [str(Path(name).parent / near.name) for near in (folders[0] / name).parent.glob("*.gin")]
    hint = suggest(str(name), [*presets(), *siblings], "presets")
    raise ConfigError(f"{where}: there is no gin file or preset '{name}'. {hint}{catalog.table.complaints()}")


def import_module(module: str, folders: Sequence[Path], where: str) -> None:
    """Imports from the first of `folders` that has the module, or else as Python would."""
    catalog.entries()  # installed plugins first, so that a name conflict with one is raised here
    importlib.invalidate_caches()  # the file may be newer than this process
    top = module.partition(".")[0]
    parent = next((folder for folder in folders if _has_module(folder, module)), None)
    if parent and top in sys.modules and _local_modules.get(top, parent) != parent:
        raise ConfigError(
            f"{where}: cannot import '{module}' from {parent}, because this process has imported '{top}' from "
            f"{_local_modules[top]}. Give the two modules different names."
        )
    if parent and top not in sys.modules:
        _local_modules[top] = parent
    if parent:
        sys.path.insert(0, str(parent))
    try:
        importlib.import_module(module)
    except Exception as error:
        is_missing = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
        advice = ". Is it installed, beside the gin file, or in the working folder?" if is_missing else ""
        raise ConfigError(f"{where}: cannot import '{module}': {type(error).__name__}: {error}{advice}") from error
    finally:
        if parent and str(parent) in sys.path:
            sys.path.remove(str(parent))


def _has_module(folder: Path, module: str) -> bool:
    path = folder.joinpath(*module.split("."))
    return path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()


def _preset_folders() -> dict[Path, str]:
    """The folders of presets, each with the name of its package."""
    return {PRESETS: "ginfeed"} | {plugin.presets: plugin.name for plugin in catalog.table.plugins() if plugin.presets}
