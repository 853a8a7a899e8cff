"""The chart of `speed.py`: a bar chart for each row, with a bar for each contestant."""

import importlib.util
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ginfeed.registry.core.errors import ConfigError
from ginfeed.tools.benchmarks.contestants import BASELINE, FLOOR, OURS, OURS_IN_TENSORFLOW, OURS_IN_TORCH
from ginfeed.tools.benchmarks.results import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLORS = {OURS: "#1a6fd4", OURS_IN_TORCH: "#1a6fd4", OURS_IN_TENSORFLOW: "#8db7ea", BASELINE: "#8db7ea"}
_COLORS |= {FLOOR: "#e1e5ea"}
_PEER_COLOR = "#9aa4b0"
_PANEL_INCHES, _BAR_INCHES, _TITLE_INCHES = 5.5, 0.22, 0.45


def require_matplotlib() -> None:
    """Raises if no chart could be drawn. Call it before the measurements, which take long."""
    if importlib.util.find_spec("matplotlib") is None:
        raise ConfigError("The chart needs matplotlib. Install ginfeed's `bench` extra, or pass --chart= for no chart.")


def draw(caption: str, rows: Mapping[str, Mapping[str, Result]]) -> Image.Image:
    """`rows` holds the results by the row's title, then by contestant. Those without figures are left out."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    panels = [(title, {name: each for name, each in row.items() if not each.problem}) for title, row in rows.items()]
    pairs = [panels[first : first + 2] for first in range(0, len(panels), 2)]
    bars = [max(1, *(len(results) for _, results in pair)) for pair in pairs]
    height = sum(bars) * _BAR_INCHES + (len(pairs) + 1) * _TITLE_INCHES
    figure = Figure(figsize=(2 * _PANEL_INCHES, height), dpi=150, layout="constrained")
    figure.suptitle(caption, x=0.01, horizontalalignment="left")
    grid = figure.add_gridspec(len(pairs), 2, height_ratios=bars)
    for number, (title, results) in enumerate(panels):
        _draw_panel(figure.add_subplot(grid[number]), title, results, bars[number // 2])
    (canvas := FigureCanvasAgg(figure)).draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _draw_panel(axes: "Axes", title: str, results: Mapping[str, Result], room: int) -> None:
    """The fastest comes first and the floor last. `room` is the panel's height, in bars."""
    names = sorted(results, key=lambda name: (name == FLOOR, -results[name].rate))
    for position, name in enumerate(names):
        median, slowest, fastest = results[name].rate, min(results[name].rates), max(results[name].rates)
        axes.barh(position, median, color=_COLORS.get(name, _PEER_COLOR))
        axes.hlines(position, slowest, fastest, color="black", linewidth=1)
        axes.annotate(f"{median:,.0f}", (fastest, position), (4, 0), textcoords="offset points", va="center")
    axes.set_title(title, loc="left")
    axes.set_yticks(range(len(names)), names)
    axes.set(xticks=[], ylim=(room - 0.5, -0.5), xmargin=0.2, frame_on=False)
    axes.tick_params(length=0)
