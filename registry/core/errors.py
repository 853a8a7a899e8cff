"""The errors that users see, and the hint for a misspelt name."""

import difflib
import errno
from collections.abc import Iterable

from ginfeed.registry.core.text import printable, printable_lines

# Errors of the operating system that say nothing about the file that was being read.
MACHINE_ERRNOS = (
    errno.ECONNABORTED,
    errno.ECONNREFUSED,
    errno.ECONNRESET,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.EIO,
    errno.EMFILE,
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.ENFILE,
    errno.ENOMEM,
    errno.ENOSPC,
    errno.ENOTCONN,
    errno.ESTALE,
    errno.ETIMEDOUT,
)

_MOST_NAMES_LISTED = 40


class Error(Exception):
    """Base of every error that ginfeed raises for a mistake in a config or in data."""

    def __str__(self) -> str:
        return printable_lines(super().__str__())  # it may quote the names of files and classes


class ConfigError(Error):
    """A gin file, binding or argument is invalid."""


class UnfixedSizeError(ConfigError):
    """A `ConfigError` that would not arise, or might not, if the images' height and width were fixed."""


class UnreadBindingError(ConfigError):
    """A binding that no step, list or macro reads. `key` is what it binds, and `where` its file and line."""

    def __init__(self, message: str, *, key: str = "", where: str = "") -> None:
        super().__init__(message)
        self.key, self.where = key, where


class UnfitDataError(ConfigError):
    """The annotations or a sample show that the config would misread the data. `kind` is the finding of `check`."""

    def __init__(self, message: str, kind: str = "unreadable_split") -> None:
        super().__init__(message)
        self.kind = kind


class DataError(Error):
    """The data is missing, damaged, or not what the config expects."""


class MachineError(DataError):
    """A fault of the machine or its storage, and of no record. It stops a stream whatever `ON_ERROR` is."""


def suggest(wrong: str, names: Iterable[str], plural: str) -> str:
    """A hint for the end of a message about an unknown name: the closest of `names`, or else a list of them.

    `plural` says what they are, such as 'splits'.
    """
    by_lowercase = {name.lower(): name for name in sorted(names)}
    if nearest := difflib.get_close_matches(wrong.lower(), by_lowercase, n=1):
        return f"Did you mean '{printable(by_lowercase[nearest[0]])}'?"
    known = list(by_lowercase.values())
    if not known:
        return f"There are no {plural}."
    more = ", ..." if len(known) > _MOST_NAMES_LISTED else ""
    return f"The {plural} are: {printable(', '.join(known[:_MOST_NAMES_LISTED]))}{more}."
