"""The layouts of image files. Each turns a location and options into manifests, and imports no other.

`base.py` has what they implement. Start at `labelme.py`, the smallest.
"""
