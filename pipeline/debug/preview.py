"""Images of a batch: as a grid, or beside the same rows of other pipelines."""

import dataclasses
from collections.abc import Mapping, Sequence

from PIL import Image

from ginfeed.debug import layout
from ginfeed.debug.legend import Arrays, Legend
from ginfeed.debug.painting import Painter
from ginfeed.debug.panels import panels
from ginfeed.registry.core.errors import ConfigError
from ginfeed.runtime.engine import Engine

_GAP = 10
_DEFAULT_ROWS, _DEFAULT_HEIGHT = 32, 1100


@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchRows:
    """The first rows of a batch, and what it takes to draw them."""

    examples: Sequence[Arrays]
    legend: Legend
    title: str
    batch_size: int

    @classmethod
    def of(cls, engine: Engine, split: str, step: int, count: int, training: bool | None) -> "BatchRows":
        loader = engine.uncached.loader(split, training)
        batch = loader.batch(range(min(count, engine.config.batch_size)), step := loader.checked_step(step))
        examples = [{name: rows[row] for name, rows in batch.items()} for row in range(len(batch["index"]))]
        title = f"Step {step:,} of '{split}', in {'training' if loader.training else 'evaluation'}"
        legend = Legend.of(loader, loader.plan.state, engine.source.class_names)
        return cls(examples=examples, legend=legend, title=title, batch_size=engine.config.batch_size)

    def tile(self, row: int, painter: Painter) -> Image.Image:
        example = self.examples[row]
        if not (parts := panels([example], self.legend)):
            raise ConfigError(f"There is nothing to draw: the batch has no image or mask, only {', '.join(example)}.")
        if example["valid"]:
            return layout.below([layout.text(f"row {row}", color=layout.GREY), painter.example(parts, self.legend)])
        blanks = [dataclasses.replace(part, pixels=part.pixels * 0 + 225, note="", caption=()) for part in parts]
        heading = layout.text(f"row {row}: {'padding' if example['index'] < 0 else 'bad record'}", color=layout.RED)
        return layout.below([heading, painter.example(blanks, self.legend)])

    def heading(self, count: int) -> Image.Image:
        shown = f"the first {count} of {self.batch_size:,} rows" if count < self.batch_size else "all rows"
        stretched = (
            "" if self.legend.denormalization else " Each image is stretched from its lowest value to its highest."
        )
        return layout.text(f"{self.title}: {shown}.{stretched}", size=15)


def grid(engine: Engine, split: str, *, step: int, count: int | None, training: bool | None) -> Image.Image:
    """The first `count` rows of a batch, or by default about a screenful."""
    rows, painter = BatchRows.of(engine, split, step, count or _DEFAULT_ROWS, training), Painter()
    width, height = (side + _GAP for side in rows.tile(0, Painter()).size)
    columns = max((layout.PAGE_WIDTH + _GAP) // width, 1)
    count = count or columns * max(_DEFAULT_HEIGHT // height, 1)
    tiles = [rows.tile(row, painter) for row in range(min(count, len(rows.examples)))]
    table = layout.table([tiles[first : first + columns] for first in range(0, len(tiles), columns)], _GAP)
    return layout.below([rows.heading(len(tiles)), *painter.color_key(), table], _GAP, _GAP)


def comparison(engines: Mapping[str, Engine], split: str, *, step: int, count: int, training: bool) -> Image.Image:
    """A column for each pipeline, under its name."""
    columns = {name: BatchRows.of(engine, split, step, count, training) for name, engine in engines.items()}
    painter = Painter()
    first = next(iter(columns.values()))
    for name, rows in columns.items():
        if [each["index"] for each in rows.examples] != [each["index"] for each in first.examples]:
            raise ConfigError(f"With {name}, the batch holds other examples, so they cannot be compared. Leave it out.")
    tiles = [[rows.tile(row, painter) for rows in columns.values()] for row in range(len(first.examples))]
    names = [layout.text(name, size=15) for name in engines]
    return layout.below(
        [first.heading(len(tiles)), *painter.color_key(), layout.table([names, *tiles], _GAP)], _GAP, _GAP
    )
