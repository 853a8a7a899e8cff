"""`coco:`. `files.py` finds each split's JSON file, `images.py` its images, and `layout.py` makes the manifests."""
