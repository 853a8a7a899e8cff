"""`yolo:`. `files.py` finds each split's images, `labels.py` their label files, and `layout.py` has the manifests."""
