"""The column of splits."""

import pytest
from table_support import advice

import ginfeed


def with_splits(table, names):
    return table("path,label,split\n" + "".join(f"a,cat,{name}\n" for name in names))


def test_val_is_validation_and_keeps_its_name_when_alone(table, told):
    assert with_splits(table, ["train", "val"]).splits == ["train", "val"] and not told("merged_splits")
    source = with_splits(table, ["train", "val", "Validation"])
    assert source.splits == ["train", "validation"] and len(source.open("validation", ())) == 2
    assert told("merged_splits")


@pytest.mark.parametrize("name", ["trian", "tain", "training", "train.", "hold out", "\uff54\uff52\uff41\uff49\uff4e"])
def test_a_second_spelling_of_a_split_is_refused(table, name):
    with pytest.raises(ginfeed.DataError, match="spell them alike"):
        with_splits(table, ["train", "holdout", name])


@pytest.mark.parametrize("name", ["nan", "#N/A", "NA"])
def test_a_missing_value_is_no_split(table, name):
    with pytest.raises(ginfeed.DataError, match=r"line 3 has .* under 'split'"):
        with_splits(table, ["train", name])


def test_splits_that_are_meant_get_no_warning(table, told):
    with_splits(table, ["train", "trainval", "test", "test_a", "test_b", "fold1", "fold2", "dev", "val", "query"])
    assert not told("similar_splits")


def test_splits_under_another_heading_are_refused_with_advice_that_works(table):
    text = "path,label,Usage\na,cat,Training\nb,cat,Test\n"
    with pytest.raises(ginfeed.DataError) as error:
        table(text)
    assert table(text, **advice(error.value)).splits == ["test", "training"]
