"""Other loaders. Each runs in an environment of its own, so nothing in this folder imports ginfeed.

A file has a function for each row that it can run, named as the row. It takes a `Job`, and returns an endless
iterator of (float32 images, annotations). Start at `job.py`.
"""
