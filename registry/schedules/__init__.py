"""The built-in schedules, which stand in for a number that changes in training: `@schedule.NAME()` in gin.

Those for numbers are in `curves.py`, and those for the shape of a batch in `shapes.py`.
"""
