"""What holds for every source, each in one place.

splits.py        the names of splits, and how each source spells them
classes.py       the names and numbers of classes
words.py         the words that mark folders and files as images or as annotations
patterns.py      path patterns; pairing.py finds each image's other files by them
image_names.py   finds images by what a list calls them
box_formats.py   the ways to write a box
accounting.py    refuses data whose leftovers would change the result
"""
