"""Parsers of the files that layouts find. Several layouts may share one.

table.py              the cells of a table; table_files.py and parquet_files.py read them
coco_json.py          COCO's JSON; coco_masks.py converts its segmentations
box_files.py          a file of boxes for each image: voc_xml.py and yolo_text.py
yolo_yaml.py          Ultralytics' data.yaml
labelme_json.py       LabelMe's JSON
annotation_cache.py   keeps what they parsed between runs
"""
