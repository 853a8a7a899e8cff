"""The bindings that errors suggest. Each has opened the data and decoded an example before it is given.

folders.py   patterns for a folder: survey.py sorts its files, and guesses.py makes patterns of them
images.py    the folder that holds the images of a list
looks.py     decodes an example
"""
