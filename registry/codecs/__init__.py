"""Decoding of image and mask files, in graph wherever TensorFlow can.

Start at `image_files.py`: `open_image` finds an image's size, and `read` decodes a window of it, as uint8
RGB. `band_files.py` decodes a file to its own bands and values.
"""
