"""What a source tells the user beside its examples: how it understood the data, what it left out, and what looks wrong.

Each notice goes to the "ginfeed" logger, where `ginfeed check` collects it. A plugin's source can log there directly:
`check` shows its INFO records with how the data was understood, and its warnings as findings of the kind `logged`.
"""

import contextlib
import contextvars
import logging
from collections.abc import Iterator
from typing import NamedTuple

from ginfeed.registry.core.text import printable, printable_lines

_log = logging.getLogger("ginfeed")
_is_muted = contextvars.ContextVar("is_muted", default=False)


class Notice(NamedTuple):
    """The parts of a log record's message. The record holds them as its `notice`."""

    kind: str  # 'understood', 'unused', or a warning's name in `check --json`
    where: str  # a file, a folder or a split
    text: str
    remedy: str = ""


def understood(where: str, text: str) -> None:
    """Says how the data was read where that is not plain, such as which shards make one split."""
    give(Notice(kind="understood", where=where, text=text))


def unused(where: str, text: str, remedy: str = "") -> None:
    """Says which files, columns or keys are left out, when that is probably as intended."""
    give(Notice(kind="unused", where=where, text=text, remedy=remedy))


def is_unused_shown() -> bool:
    """Whether anyone sees `unused`, as in `ginfeed check`. If not, a search for unused files can be spared."""
    return not _is_muted.get() and _log.isEnabledFor(logging.INFO)


def warn(kind: str, where: str, text: str, remedy: str) -> None:
    """Warns of data that is legal, but probably not what was meant."""
    give(Notice(kind=kind, where=where, text=text, remedy=remedy))


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Inside, notices are dropped. It is for trying settings that the user has not bound."""
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


def give(notice: Notice) -> None:
    if _is_muted.get():
        return
    message = f"{printable(f'{notice.where}: {notice.text}')} {printable_lines(notice.remedy)}"
    level = logging.INFO if notice.kind in ("understood", "unused") else logging.WARNING
    _log.log(level, "%s", message.rstrip(), extra={"notice": notice})
