"""`folder:`. Every layout is a path pattern for each field, and `layout.py` makes manifests of the files that fit.

by_patterns.py   takes the patterns from the config; split_lists.py reads its lists of images
usual.py         has the patterns of the usual layouts; tree.py tells which one a folder has
unread.py        looks into the tables and lists that such a folder leaves unread
frames.py        finds the previous frame of a video
"""
