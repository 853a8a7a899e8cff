"""For trainers that parse gin themselves: `ginfeed`, the one name that we put in gin's global table."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gin

from ginfeed.registry.errors import ConfigError

if TYPE_CHECKING:
    from ginfeed.api import Pipeline


def _bound(
    files: Any = (), bindings: Any = (), data: Any = None, batch_size: Any = None, seed: Any = None
) -> "_Request":
    return _Request([files] if isinstance(files, str) else files, bindings, data, batch_size, seed)


with gin.unlock_config():
    _configured = gin.configurable("ginfeed", module="ginfeed")(_bound)


class _Request(tuple):
    """The arguments of `load`, hashable so that one config makes one pipeline."""

    def __new__(cls, *arguments: Any) -> "_Request":
        return super().__new__(cls, arguments)

    def __hash__(self) -> int:
        return 0


@functools.lru_cache(maxsize=4)
def _load(request: _Request) -> "Pipeline":
    from ginfeed.api import load

    files, bindings, data, batch_size, seed = request
    if not files and not bindings:
        raise ConfigError(
            "Your gin config does not say which pipeline to use. Parse it before this call, with a line "
            "such as: ginfeed.files = ['cifar10.gin']"
        )
    return load(*files, bindings=bindings, data=data, batch_size=batch_size, seed=seed)


def current() -> "Pipeline":
    """The pipeline that `ginfeed.files`, `.bindings`, `.data`, `.batch_size` and `.seed` give in your gin config."""
    return _load(_configured())


def make_input_fn(split: str, **options: Any) -> Callable[..., Any]:
    """`current().make_input_fn(split, **options)`."""
    return current().make_input_fn(split, **options)
