"""The parts of `csv:`, whose parameters and `Source` are in `../csv.py`.

table.py      `Table` and `Column`, which hold the cells. Start here
parsing.py    CSV and JSON Lines files to tables
arrow_tables.py   Parquet files and tables in memory, likewise
layout.py     the tables at a location, and what they leave unused
metadata.py   Hugging Face's folders of images with metadata files
splits.py     rows to splits
paths.py labels.py fields.py objects.py     cells to files, labels, other fields and boxes
"""
