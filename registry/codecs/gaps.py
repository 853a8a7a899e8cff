"""The values that stand for no data in rasters that do not name one."""

import numpy as np

HUGE = 1e30  # float32's lowest value and netCDF's fill value are beyond it, as are NaN and infinity
USUAL_MARKS = (-9999, -99999, -32767, -32768)


def marks_outside(value_range: tuple[float, float] | None) -> list[int]:
    """The usual marks that cannot be measurements, since they are well below the range."""
    if value_range is None:
        return list(USUAL_MARKS)
    low, high = sorted(value_range)
    return [mark for mark in USUAL_MARKS if mark < low - (high - low) / 100]


def extremes(values: np.ndarray, mark: float | None = None) -> np.ndarray:
    """The lowest and the highest of the values that are measurements. `mark` is the one that their file names."""
    if values.dtype.kind in "if":
        values = values[(np.abs(values, dtype=np.float64) < HUGE) & ~np.isin(values, USUAL_MARKS)]
    if mark is not None:
        values = values[values != mark]
    return np.array([values.min(), values.max()] if values.size else [0, 0], values.dtype)
