"""For trainers that parse gin themselves: the configurable `ginfeed`, our only name in gin's global registry."""

import copy
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Unpack

import gin

from ginfeed import gin_hooks, quiet_start
from ginfeed.config import gin_search
from ginfeed.options import StreamOptions
from ginfeed.registry.core.errors import ConfigError

if TYPE_CHECKING:
    import tensorflow as tf

    from ginfeed.api import Pipeline
    from ginfeed.config.gin_files import Bindings
    from ginfeed.config.settings import Config
    from ginfeed.registry.steps.source import Source


class _Arguments(NamedTuple):
    """The arguments of `load`, as the trainer's gin config binds them."""

    files: str | Sequence[str | os.PathLike[str]]
    bindings: "Bindings"
    data: "str | os.PathLike[str] | Source | None"
    batch_size: int | None
    seed: int | None


def _arguments(
    files: str | Sequence[str | os.PathLike[str]] = (),
    bindings: "Bindings" = (),
    data: "str | os.PathLike[str] | Source | None" = None,
    batch_size: int | None = None,
    seed: int | None = None,
) -> _Arguments:
    return _Arguments(files=files, bindings=bindings, data=data, batch_size=batch_size, seed=seed)


with gin.unlock_config():
    _configured_arguments = gin.configurable("ginfeed", module="ginfeed")(_arguments)

gin_hooks.install(is_preset=lambda name: name in gin_search.presets())

# The last pipeline and what it was made from, so that one config lists and caches its data once.
_latest: list[tuple[object, "Pipeline"]] = []


def current() -> "Pipeline":
    """The pipeline that `ginfeed.files`, `.bindings`, `.data`, `.batch_size` and `.seed` give in your gin config.

    A macro there that the pipeline reads, such as `IMAGE_SIZE`, takes effect too, unless a binding of yours uses it.
    """
    quiet_start.import_tensorflow()
    from ginfeed.api import Pipeline
    from ginfeed.runtime.engine import Engine

    arguments: _Arguments = _configured_arguments()
    macros = gin_hooks.unread_macros()
    for earlier, pipe in _latest:
        if earlier == (arguments, macros) and not gin_hooks.skipped:
            return pipe
    if not arguments.files and not arguments.bindings:
        raise ConfigError(
            "Your gin config does not say which pipeline to use. Parse it before this call, with a line "
            "such as: ginfeed.files = ['cifar10.gin']"
        )
    pipe = Pipeline(Engine(_config(arguments, macros)))
    _latest[:] = [((arguments, macros), pipe)]
    return pipe


def _config(arguments: _Arguments, macros: Mapping[str, object]) -> "Config":
    from ginfeed.config.settings import read_config

    skipped = sorted(gin_hooks.skipped)
    gin_hooks.skipped.clear()
    files = [arguments.files] if isinstance(arguments.files, str) else arguments.files
    values = {name: functools.partial(copy.deepcopy, value) for name, value in macros.items()}  # which evaluates them
    config = read_config(files, arguments.bindings, arguments.data, arguments.batch_size, arguments.seed, values)
    # A file that both gin and ginfeed read has had its effect.
    own = [binding for binding in config.bindings.values() if binding.files and not binding.is_from_preset]
    for selector in skipped:
        if not any(selector == binding.selector or selector in repr(binding.value) for binding in own):
            raise gin_hooks.misplaced(selector)
    return config


def make_input_fn(split: str, **options: Unpack[StreamOptions]) -> Callable[..., "tf.data.Dataset"]:
    """The input function for a split of the pipeline in your gin config: `current().make_input_fn(split, ...)`."""
    return current().make_input_fn(split, **options)
