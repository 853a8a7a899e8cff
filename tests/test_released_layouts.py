"""Each layout that 0.2.0's tests made keeps its splits, classes, rows and fingerprint, unless it was read wrongly."""

import collections
import runpy
import types

import pytest

import ginfeed
from ginfeed.api import engine_of
from support import ROOT

record = types.SimpleNamespace(**runpy.run_path(str(ROOT / "tests/fixtures/0.2.0/record_layouts.py")))
RECORDING = record.read_recording()

# The tests with a layout that 0.2.0 read wrongly, and that is now refused, and what was wrong.
REFUSED = {
    "test_val_is_validation_and_keeps_its_name_when_alone": "the rows of `trian` left `train`",
    "test_a_misspelt_split_gets_a_warning": "likewise",
    "test_doubtful_names_and_unread_annotations_warn": "two spellings were two splits, or two classes",
    "test_splits_under_another_heading_get_a_warning_whose_advice_works": "the test set was in `train`",
    "test_the_advice_for_one_split_leaves_the_others_alone": "`train` had the test set's images",
    "test_box_files_follow_their_images_and_a_missing_one_is_no_objects": "an image with no XML had no objects",
    "test_files_without_a_partner_are_reported_and_both_kinds_at_once_warned_of": "b.png lost the boxes of B.txt",
    "test_shards_are_read_in_the_order_of_their_numbers": "shards 2 to 8 were missing",
    "test_a_point_that_may_group_thousands_gets_a_warning": "1250 was 1.25",
    "test_classes_with_doubtful_names_are_read_with_a_warning": "the parts of one set were classes",
    "test_a_mask_that_the_patterns_take_for_an_image_gets_a_warning": "a mask was an example",
    "test_file_that_is_left_out_is_reported": "b.JPG was left out",
    "test_a_copy_whose_path_leads_to_the_original_is_warned_of": "a copy read the original's files",
    "test_usual_layout_that_may_mean_more_warns_with_patterns_that_read_it": "masks were examples",
    "test_an_empty_shard_gets_a_warning": "a shard was empty",
    "test_any_order_gives_the_records_that_tensorflow_reads": "likewise",
    "test_any_order_gives_the_members_that_tarfile_reads": "likewise",
    "test_a_shard_that_adds_nothing_is_named": "a shard in zstd was left out",
    "test_an_image_that_a_dot_hides_gets_a_warning": "an image in a tar was left out",
}


def layouts_by_test():
    found = collections.defaultdict(list)
    for layout in RECORDING["layouts"]:
        name = layout["test"].partition("::")[2].partition("[")[0]
        if layout["read"]:
            found[name].append(layout)
    return found


def is_refused(pipe, root, then):
    try:
        now = record.observe(pipe, root)
    except ginfeed.DataError:
        return True
    return any(rows is None and then["splits"].get(split) for split, rows in now["splits"].items())


@pytest.mark.slow
@pytest.mark.parametrize(("name", "layouts"), layouts_by_test().items(), ids=layouts_by_test())
def test_a_layout_is_read_as_before(tmp_path, name, layouts):
    refused = 0
    for number, layout in enumerate(layouts):
        root, then = tmp_path / str(number) / "data", layout["read"]
        record.unpack(layout, RECORDING["contents"], root)
        pipe = record.pipeline(layout, root)
        if name in REFUSED and is_refused(pipe, root, then):
            refused += 1
            continue
        now = record.observe(pipe, root)
        assert now == {key: then[key] for key in now}, layout["test"]
        assert list(now["splits"]) == list(then["splits"]), layout["test"]
        try:
            engine_of(pipe).expect(then["fingerprint"] or pipe.fingerprint)
        except ginfeed.ConfigError as error:
            assert "Crowds are no longer" in str(error), layout["test"]
    assert bool(refused) == (name in REFUSED)
