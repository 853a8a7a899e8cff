"""Checks for the authors of steps."""
