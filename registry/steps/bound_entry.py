"""A registered function with its arguments from gin, and the errors that name it."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from ginfeed.registry.core import faults
from ginfeed.registry.core.entry import Entry
from ginfeed.registry.core.errors import ConfigError, DataError, UnfitDataError
from ginfeed.registry.steps.hidden_randomness import RandomnessCheck


class _StepError(ConfigError):
    """An error that already names the innermost step, so the enclosing steps pass it on unchanged."""


_StepError.__name__ = _StepError.__qualname__ = "ConfigError"  # the name that users see in a traceback


@dataclasses.dataclass(frozen=True, eq=False)
class BoundEntry:
    """A catalog entry with its gin scope and arguments: all of a `Step` but the way to call it.

    Calling needs a `Context`, so the context, and the code that `Step` calls, know a step by this class.
    """

    entry: Entry
    scope: str = ""
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # each of its parameter's own type
    where: str = ""  # the gin file and line that name it

    @property
    def name(self) -> str:
        """The scoped name in gin, such as `second/augment.flip`. It is hashed into the step's draws."""
        return f"{self.scope}/{self.entry.name}" if self.scope else self.entry.name

    def __repr__(self) -> str:
        return f"@{self.name}()"

    @functools.cached_property
    def randomness_check(self) -> RandomnessCheck:
        return RandomnessCheck(self.entry.function)

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Re-raises errors as a `ConfigError` that names this step and its gin line. Data errors pass through."""
        subject = f"{self.where}: {self!r}" if self.where else self.name
        try:
            yield
        except (_StepError, DataError):
            raise
        except UnfitDataError as error:
            raise UnfitDataError(f"{subject}: {error}", error.kind) from None
        except ConfigError as error:
            raise _StepError(f"{subject}: {error}") from None
        except Exception as error:
            if isinstance(error, faults.FAILURES) and tf.executing_eagerly():
                raise  # the fault of the data or the machine, and not of the config
            raise _StepError(f"{subject} failed with {type(error).__name__}: {error}") from error
