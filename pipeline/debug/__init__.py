"""`explain` and previews: what happened to a row, as text and as an image.

Start at `replay.py` for `explain`, and at `preview.py` for the grid of a batch. Both draw through
`panels.py` (an example to single images), `coloring.py` (values to RGB), `painting.py` (masks, boxes and captions) and
`layout.py` (text and tables).
`lookup.py` finds the steps at which a file comes, and `notebook.py` has the HTML displays.
"""
