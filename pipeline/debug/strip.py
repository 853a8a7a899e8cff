"""The image of an explanation: the example after each step, and the real row last."""

import dataclasses
from collections.abc import Sequence

from PIL import Image

from ginfeed.debug import layout
from ginfeed.debug.legend import Arrays, Legend
from ginfeed.debug.painting import Painter
from ginfeed.debug.panels import Panel, panels
from ginfeed.debug.row_history import RowHistory

_SIDE, _GAP = 160, 12
_MAX_DRAW_LINES = 10


def strip(explanation: RowHistory) -> Image.Image:
    painter = Painter()

    def tile(title: str, views: Sequence[Arrays], legend: Legend, notes: Sequence[str] = ()) -> Image.Image:
        parts = [_with_size_in_title(part) for part in panels(views, legend)]
        image = painter.example(parts, legend, _SIDE)
        width = max(image.width, _SIDE)
        if (more := len(notes) - _MAX_DRAW_LINES) > 1:
            notes = [*notes[:_MAX_DRAW_LINES], f"and {more} more lines, in the text"]
        lines = [layout.paragraph(note, width, layout.GREY, 12) for note in notes]
        return layout.below([layout.text(title, 2 * width), image, *lines], 1)

    tiles, partners = [], [partner for partner in explanation.partners if partner.problem is None]
    for number, stage in enumerate(explanation.stages):
        # The first step that they did not take is the mixer.
        while number > 0 and partners and len(partners[0].stages) == number:
            partner = partners.pop(0)
            tiles.append(tile(f"Partner: row {partner.row}", partner.stages[-1].views, partner.stages[-1].legend))
        tiles.append(tile(f"{number + 1}. {stage.title()}", stage.views, stage.legend, list(stage.draw_lines())))
    if explanation.example is not None and explanation.example["valid"]:
        tiles.append(tile("In the batch", [explanation.example], explanation.legend))

    lines = [layout.paragraph(line, layout.PAGE_WIDTH, layout.GREY) for line in explanation.origin_lines()]
    lines += [layout.paragraph(line, layout.PAGE_WIDTH, layout.RED) for line in explanation.problem_lines()]
    heading = layout.below([layout.text(explanation.title(), size=15), *lines])
    return layout.below([heading, *painter.color_key(), layout.wrapped(tiles, _GAP)], _GAP, _GAP)


def _with_size_in_title(panel: Panel) -> Panel:
    size = "{} x {}".format(*panel.pixels.shape)
    return dataclasses.replace(panel, title=f"{panel.title}, {size}" if panel.title else size)
