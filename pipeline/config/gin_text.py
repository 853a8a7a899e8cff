"""Formats values in gin's syntax."""

import math
from collections.abc import Mapping

from ginfeed.config.gin_files import Macro, Reference
from ginfeed.registry.steps.bound_entry import BoundEntry


def as_gin(value: object) -> str:
    """A value, resolved or not, as text that gin parses back."""
    if isinstance(value, Reference | BoundEntry):
        return f"@{value.name}()"
    if isinstance(value, Macro):
        return f"%{value.name}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_gin, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(as_gin, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{as_gin(key)}: {as_gin(item)}' for key, item in value.items())}}}"
    if isinstance(value, float) and math.isinf(value):
        return "1e999" if value > 0 else "-1e999"  # gin has no literal for infinity
    return repr(value)
