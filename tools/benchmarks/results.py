"""The results of `speed.py`, and their table."""

import statistics
from dataclasses import dataclass, field

from ginfeed.tools.benchmarks.process import Turn

LEGEND = """\
Images/s: the median of the turns (lowest-highest). Ratio: ginfeed's speed over this one's, the median of the rounds.
CPU and memory cover all of a loader's processes, less mapped files. First batch: from building it, imports aside.
ginfeed_torch is iterate_torch with channels_first. ginfeed_tf is ginfeed with GINFEED_KERNELS=tensorflow."""

# Each column's width. A negative one aligns it left.
_COLUMNS = {"Loader": -14, "Images/s": 26, "Ratio": 7, "CPU µs/image": 13, "First batch, s": 15, "Peak MB": 8}


@dataclass(kw_only=True)
class Result:
    """One contestant's measurements on one row."""

    failed: bool = False
    problem: str = ""  # why there are no figures
    turns: list[Turn] = field(default_factory=list)
    starts: list[float] = field(default_factory=list)  # seconds to the first batch, each in a new process
    peak_bytes: int = 0

    @property
    def first_batch_seconds(self) -> float:
        return statistics.median(self.starts)

    @property
    def rates(self) -> list[float]:
        return [turn.images / turn.seconds for turn in self.turns]

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)


def table(results: dict[str, Result], ours: Result | None, markdown: bool) -> str:
    lines = [list(_COLUMNS), *([name, *_cells(result, ours)] for name, result in results.items())]
    if markdown:
        lines.insert(1, ["---" if width < 0 else "--:" for width in _COLUMNS.values()])
        return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return "\n".join(" ".join(map(_aligned, cells, _COLUMNS.values())).rstrip() for cells in lines)


def against_baseline(ours: Result, baseline: Result) -> str:
    return (
        f"Against the baseline, ginfeed takes {ours.first_batch_seconds / baseline.first_batch_seconds:.2f} of the "
        f"time to the first batch, and {ours.peak_bytes / baseline.peak_bytes:.2f} of the peak memory."
    )


def _aligned(cell: str, width: int) -> str:
    return cell.ljust(-width) if width < 0 else cell.rjust(width)


def _cells(result: Result, ours: Result | None) -> list[str]:
    if result.problem:
        return [result.problem, "", "", "", ""]
    ratio = ""
    if ours and ours is not result and not ours.problem:
        ratio = f"{statistics.median(a / b for a, b in zip(ours.rates, result.rates, strict=True)):.2f}"
    cpu = 1e6 * sum(turn.cpu_seconds for turn in result.turns) / sum(turn.images for turn in result.turns)
    return [
        f"{result.rate:,.0f} ({min(result.rates):,.0f}-{max(result.rates):,.0f})",
        ratio,
        f"{cpu:,.{1 if cpu < 100 else 0}f}",
        f"{result.first_batch_seconds:.2f}",
        f"{result.peak_bytes / 1e6:,.0f}",
    ]
