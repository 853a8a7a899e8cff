"""Helpers for testing tables."""

import json
import os
import re

import numpy as np
from file_support import write
from record_support import fetch


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def tree(root, files):
    """Writes text files, and for None a file that holds its own path."""
    return str(write(root, {name: (name if text is None else text).encode() for name, text in files.items()}))


def values(source, field, split="train", also=()):
    """A field's values, by the path that each file holds."""
    opened = source.open(split, ("image", field, *also))
    rows = [fetch(opened, index) for index in range(len(opened))]
    return {os.fsdecode(row["image"]): np.asarray(row[field]).tolist() if field in row else None for row in rows}


def advice(error):
    """The first binding that a message suggests, as keyword arguments."""
    name, value = re.search(r"source\.csv\.(\w+) = ('.*?'|\[.*?\]|\{.*?\})", str(error)).groups()
    return {name: json.loads(value.replace("'", '"'))}
