"""Makes text from the user's data, such as a file's name, safe to print."""

import re
import unicodedata
from collections.abc import Sequence

# Control characters, line and paragraph separators, bidirectional overrides, and the surrogates of undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line, in which whatever a terminal would obey is written as Python escapes it."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """As `printable`, for a message that has line breaks of its own."""
    return "\n".join(map(printable, text.split("\n")))


def nfc(name: str) -> str:
    """A name in Unicode's NFC form. macOS may store an accent apart from its letter, and a copy elsewhere may not."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def abbreviated(names: Sequence[str], most: int = 5) -> str:
    """The first names, and the number of the others."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
