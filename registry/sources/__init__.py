"""The built-in sources, which `data` names as `SOURCE:LOCATION`. Each line imports only from lines above it.

    storage.py        lists, opens and measures files; object_stores.py and gfile_paths.py reach remote ones for it
    cache.py          the folder GINFEED_CACHE, with one lock and one atomic write
    listing.py        the images under a folder, without junk
    manifest.py       a split as an Arrow table, a row for each example; columns.py converts its columns
    rules/            split names, class numbers, path patterns, pairing, box formats and accounting: one of each
    formats/          parsers of tables and annotations, and the cache of what they parsed
    layouts/          folder, csv, coco, yolo, labelme: from a location and options to manifests, with no TensorFlow
    advice/           the bindings that errors suggest. Reading good data never imports it
    identity.py       what each layout hashes for the fingerprint
    file_split.py     the one `Split` that reads any manifest; file_source.py has the one `Source`
    files.py          registers the layouts, and has `from_table`

    records/          many examples a shard: `tfrecord:`, `tfds:`, `webdataset:`, `parquet:`
    arrays.py         `from_arrays`, for data in memory
    datasets.py       `from_dataset`, for PyTorch's, Hugging Face's and Grain's objects; dataset_items.py converts items
    shapes.py         `shapes:`, synthetic data

Start at `layouts/labelme.py` for a layout, and at `shapes.py` for any other source.
"""
