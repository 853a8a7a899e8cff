"""The built-in decoders, which turn a record's bytes into pixels: `@decode.NAME()` in gin.

Start at `image.py`; `mask.py` decodes segmentation masks. `conversion.py`, `dense.py` and `probing.py` serve the first,
and `mask_checks.py` the second. The file formats themselves are in `registry/codecs`.
"""
