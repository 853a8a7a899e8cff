"""Helpers that tests share."""

import os
import pathlib

import pytest

ROOT = pathlib.Path(__file__).resolve().parents[1]


def shared(relative):
    """A path in the reference material beside the checkout. Without it, users skip the test and CI fails."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        reason = f"needs ../shared/{relative}: reference data that may not be distributed with ginfeed"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return path
