"""The built-in decoders, which turn a record's bytes into pixels: `@decode.NAME()` in gin.

Start at `image.py`; `mask.py` decodes segmentation masks. `conversion.py` and `probing.py` serve the first. The file
formats themselves are in `registry/codecs`.
"""
