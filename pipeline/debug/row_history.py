"""What happened to one row, step by step, and how that reads as text.

Of the members of these classes, only those that the docstring of `Explanation` names are public.
"""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from ginfeed.debug.legend import Arrays, Legend
from ginfeed.registry.core.draws import Draw
from ginfeed.registry.core.fields import PER_PIXEL, kind_by_name
from ginfeed.registry.core.text import printable

_MAX_VALUES = 4
_BLANK = "In the batch, the row is blank, and `valid` is false."
_RAISES = "The stream raises here. ON_ERROR = 'mask' would keep a blank row."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stage:
    """One step of the config: what it drew, and the example after it."""

    name: str
    branch: str  # empty outside of branches
    draws: tuple[Draw, ...]  # of the steps inside it too
    shown: tuple[Draw, ...] = dataclasses.field(repr=False)  # the same, with a note in place of the draw of its name
    views: tuple[Arrays, ...] = dataclasses.field(repr=False)  # the example, once for each view until they are stacked
    legend: Legend = dataclasses.field(repr=False)

    def title(self) -> str:
        return f"{self.branch}: {self.name}" if self.branch else self.name

    def draw_lines(self) -> Iterator[str]:
        """The draws as text, with a line for each view, loop iteration and inner step."""
        has_views = any(draw.view for draw in self.draws)
        # That a step was applied goes without saying if its own draws follow.
        listed = [
            draw
            for draw, following in itertools.zip_longest(self.shown, self.shown[1:])
            if not (following and isinstance(draw.value, str) and draw.value == following.step)
        ]
        for (view, iteration, step), draws in itertools.groupby(listed, lambda d: (d.view, d.iteration, d.step)):
            where = [f"view {view}"] if has_views else []
            where += [f"iteration {'.'.join(map(str, iteration))}"] if iteration else []
            where += [step] if step != self.name else []
            values = ", ".join(f"{draw.name}={_format_value(draw.value)}" for draw in draws)
            yield f"{', '.join(where)}: {values}" if where else values


@dataclasses.dataclass(frozen=True, kw_only=True)
class Partner:
    """Another row of a mixer's group."""

    row: int
    index: int
    origin: str
    problem: str | None  # a bad record is mixed into no row
    stages: tuple[Stage, ...] = dataclasses.field(repr=False)  # up to the mixer


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class RowHistory:
    """One row of one batch: its origin, the stages that it went through, and what came of it."""

    split: str
    step: int
    row: int
    index: int  # -1 for padding
    epoch: int
    origin: str | None  # its path, or its shard and record
    problem: str | None  # why it is not valid
    stages: tuple[Stage, ...]  # replayed uncompiled, so low bits may differ from the stream's
    partners: tuple[Partner, ...]
    example: Arrays | None  # the row itself, as `batch_at` gives it; None for a bad record under ON_ERROR = 'raise'
    legend: Legend

    @property
    def draws(self) -> tuple[Draw, ...]:
        return tuple(draw for stage in self.stages for draw in stage.draws)

    def __str__(self) -> str:
        lines, latest = [self.title(), *self.origin_lines(), *self.problem_lines(), ""], {"": dict[str, str]()}
        for stage in self.stages:
            before = latest.get(stage.branch, latest[""])
            after = {name: _summary(name, value, stage.legend) for name, value in stage.views[0].items()}
            after = {"views": str(len(stage.views)), **after} if len(stage.views) > 1 else after
            changes = ", ".join(f"{name} {form}" for name, form in after.items() if before.get(name) != form)
            lines += [
                stage.title() + (f"  ->  {changes}" if changes else ""),
                *(f"    {line}" for line in stage.draw_lines()),
            ]
            latest[stage.branch] = after
        if self.example is not None and self.example["valid"]:
            lines += ["", "In the batch"]
            lines += [
                f"    {name} {_summary(name, value, self.legend, with_range=True)}"
                for name, value in self.example.items()
            ]
        else:
            lines += [""] if self.stages else []
            lines.append(_RAISES if self.example is None else _BLANK)
        return "\n".join(map(printable, lines)).rstrip()

    __repr__ = __str__

    def title(self) -> str:
        return f"Step {self.step:,}, row {self.row} of '{self.split}'"

    def origin_lines(self) -> list[str]:
        """Where the row and its mixing partners come from."""
        lines = [f"From {self.origin} (index {self.index}, epoch {self.epoch})"] if self.origin is not None else []
        for partner in self.partners:
            unused = f", which is left out: {partner.problem}" if partner.problem else ""
            lines.append(f"Mixing partner: row {partner.row}, from {partner.origin} (index {partner.index}){unused}")
        return lines

    def problem_lines(self) -> list[str]:
        return [] if self.problem is None else [f"Problem: {self.problem}"]


def _summary(name: str, value: np.ndarray | bytes, legend: Legend, with_range: bool = False) -> str:
    """A field in a few words: its classes, its values if they are few, or else its dtype and shape."""
    array = np.asarray(value)
    if legend.fields({name: array}, "label"):
        return " | ".join(" + ".join(legend.caption(label)) for label in (array if array.ndim == 2 else [array]))
    if isinstance(value, bytes) and len(value) > 200:
        return f"{len(value):,} bytes"
    if (
        array.dtype == object
        and array.ndim
        and (legend.kinds.get(name) or kind_by_name(name)) in (*PER_PIXEL, "per_box")
    ):
        return f"{array.size} encoded"
    if array.size <= _MAX_VALUES and array.ndim < 2:
        return _format_value(value)
    if name == "boxes_valid":
        return f"{np.count_nonzero(array)} of {array.size}"
    is_ranged = with_range and array.size and array.dtype.kind not in "OSU"
    span = f", from {_format_value(array.min())} to {_format_value(array.max())}" if is_ranged else ""
    return f"{array.dtype.name} {list(array.shape)}{span}"


def _format_value(value: object) -> str:
    if value is None:
        return "(hidden in a tf.function)"
    if isinstance(value, bytes | str):
        return value if isinstance(value, str) else repr(value.decode(errors="replace"))
    if (array := np.asarray(value)).ndim == 0:
        return str(array) if array.dtype.kind in "biuO" else f"{float(array):.4g}"
    if array.size > _MAX_VALUES:
        return f"({array.size:,} values)"
    return f"[{', '.join(map(_format_value, array))}]"
