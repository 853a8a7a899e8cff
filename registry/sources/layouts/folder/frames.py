"""Image files that are numbered as the frames of videos: all frames of each video, or each frame's previous one."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence

import numpy as np

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import columns
from ginfeed.registry.sources.manifest import FRAMES, Manifest
from ginfeed.registry.sources.rules.frames import Frames


def with_all_frames(manifest: Manifest, videos: Mapping[str, Mapping[str, Frames]]) -> Manifest:
    """A manifest of first frames with its `FRAMES` columns. `videos` is `FileSet.frames`."""
    for field in videos.keys() & manifest.files:
        own = [videos[field].get(path) for path in manifest.paths(field)]
        manifest = manifest.with_columns({FRAMES + field: columns.of_texts([x.cell() if x else "" for x in own])})
        if field == "image" or "image" not in videos:
            continue
        for image, frames in zip(manifest.paths(), own, strict=True):
            unpaired = set(frames.numbers).symmetric_difference(videos["image"][image].numbers) if frames else ()
            if frames and unpaired:
                raise DataError(
                    f"{manifest.root}{image} and {frames.first} start videos whose frames differ: only one has a "
                    f"frame {min(unpaired)}. Give every frame its {field}, or move away the frames that have none."
                )
    return manifest


def with_previous(manifest: Manifest, fields: Sequence[str]) -> Manifest:
    """The manifest with those of `fields` that are a previous frame's file, such as `prev_mask`."""
    images = list(manifest.paths())
    previous = _previous_frames(images)
    if len(images) > 1 and (previous == np.arange(len(images))).all():
        raise DataError(
            f"{manifest.root}: no two paths differ only in their last number, so each image would be its own "
            f"prev_image. End names such as {min(images)} with the frame's number, or give 'prev_image' in "
            "source.folder.patterns."
        )
    for field in manifest.files:
        if f"prev_{field}" in fields and f"prev_{field}" not in manifest:
            manifest = manifest.with_files(f"prev_{field}", columns.take(manifest.table[field], previous))
    return manifest


def _previous_frames(images: Sequence[str]) -> np.ndarray:
    """The index of each image's previous frame. A sequence's first frame is its own previous one.

    A sequence is the files whose paths differ only in their last number.
    """

    def sequence_and_frame(path: str) -> tuple[str, int]:
        stem = os.path.splitext(path)[0]
        numbered = re.fullmatch(r"(.*?)(\d+)([^\d/]*)", stem, re.S)
        return (f"{numbered[1]}\0{numbered[3]}", int(numbered[2])) if numbered else (stem, 0)

    frames = sorted((*sequence_and_frame(path), number) for number, path in enumerate(images))
    previous = np.arange(len(images))
    for (sequence, _, number), (next_sequence, _, next_number) in itertools.pairwise(frames):
        if sequence == next_sequence:
            previous[next_number] = number
    return previous
