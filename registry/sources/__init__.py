"""The built-in sources, which `data` names as `SOURCE:LOCATION`.

    files/          one file an example: `folder:`, `csv:`, `coco:`, `yolo:`
    records/        many examples a shard: `tfrecord:`, `tfds:`, `webdataset:`, `parquet:`
    rules/          what holds for both: accounting.py refuses data whose leftovers would change the result
    arrays.py       `from_arrays`, for data in memory
    datasets.py     `from_dataset`, for PyTorch's, Hugging Face's and Grain's objects; dataset_items.py converts items
    shapes.py       `shapes:`, synthetic data
    filesystem.py   paths and file access, shared by `files/` and `records/`, which never import each other;
                    object_stores.py reads gs:// and s3:// for it
    parquet_files.py    reads Parquet for both, up to a limit
    index_cache.py  keeps what is slow to parse or index, between runs

Each implements `Source` and `Split` of `registry/steps/source.py`. Start at `shapes.py`, the smallest. The registry
imports every module here, so TFDS, pyarrow and ArrayRecord are imported only inside functions.
"""
