"""`Explanation`, the result of `Pipeline.explain`: a `RowHistory` that can draw itself."""

import os

from ginfeed.debug import layout, notebook, strip
from ginfeed.debug.row_history import RowHistory


class Explanation(RowHistory):
    """One row of one batch. Print it, `save` its strip of images, or let a notebook display it.

    Attributes:
        origin: The example's path, or its shard and record.
        index: The row's `index`, which is -1 for padding.
        epoch: The row's epoch.
        stages: One for each step of the config, with its `name`, its `draws`, the `branch` that it is in, and `views`:
            the example after it, as one dict of arrays for each view. They are replayed uncompiled, so they may differ
            from the real row in low bits.
        draws: Every random value, in order, with its `step` (the scoped name), `name`, `value`, `view`, and
            `iteration`, the count of each loop around it.
        partners: The other rows of a mixer's group, each with `row`, `index`, `origin`, `problem` and `stages`.
        example: The real row, equal to that of `batch_at` byte for byte. None for a bad record under
            `ON_ERROR = 'raise'`.
        problem: None, or why the row is padding or a bad record. `stages` then end at the last step that passed.
    """

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves a strip of the images after each step, as PNG, JPEG or WebP."""
        layout.save(strip.strip(self), path)

    def _repr_html_(self) -> str:
        return notebook.explanation_html(self)
