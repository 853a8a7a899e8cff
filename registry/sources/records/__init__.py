"""Sources whose examples lie in shards: `tfrecord.py`, `tfds.py`, `webdataset.py` and `parquet.py`.

Each indexes its shards once, for random access. Start at `tfrecord.py`, then `record_source.py`.

    finding shards     shard_files, shard_names, brace_patterns, pack_manifest; shard_checks, shard_lists
    indexing them      record_index, tar_index, raw_index, shard_cache; converters makes TFRecords
    reading examples   record_source, record_split, record_fields, webdataset_values, raw_records, remote_reads
    boxes              record_boxes, box_classes, label_maps
"""
