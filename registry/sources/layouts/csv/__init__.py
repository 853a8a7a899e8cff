"""`csv:` and `from_table`. `layout.py` makes the manifests; start there.

tables.py      the tables at a location, and their parts.py; metadata.py finds Hugging Face's
paths.py labels.py fields.py      cells to files, to labels, and to other fields
objects.py runs.py                cells to boxes, and to masks
"""
