"""The column of splits."""

import pytest
from table_support import advice


def with_splits(table, names):
    return table("path,label,split\n" + "".join(f"a,cat,{name}\n" for name in names))


def test_val_is_validation_and_keeps_its_name_when_alone(table, told):
    assert with_splits(table, ["train", "val"]).splits == ["train", "val"] and not told("merged_splits")
    source = with_splits(table, ["train", "trian", "val", "Validation"])
    assert source.splits == ["train", "trian", "validation"] and len(source.open("validation", ())) == 2
    assert (
        told("merged_splits") and "line 3: The split is 'trian', which is nearly 'train'" in told("similar_splits")[0]
    )


@pytest.mark.parametrize(
    "name", ["tset", "tain", "training", "vaildation", "train.", "nan", "hold out", "\uff54\uff52\uff41\uff49\uff4e"]
)
def test_a_misspelt_split_gets_a_warning(table, told, name):
    with_splits(table, ["train", "holdout", "holdout", name])
    assert [f"The split is {name!r}" in text for text in told("similar_splits")] == [True]


def test_splits_that_are_meant_get_no_warning(table, told):
    with_splits(table, ["train", "trainval", "test", "test_a", "test_b", "fold1", "fold2", "dev", "val", "query"])
    assert not told("similar_splits")


def test_splits_under_another_heading_get_a_warning_whose_advice_works(table, told):
    text = "path,label,Usage\na,cat,Training\nb,cat,Test\n"
    assert table(text).splits == ["train"]
    assert table(text, **advice(told("unread_splits")[0])).splits == ["test", "training"]
