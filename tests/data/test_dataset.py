import numpy as np
import pytest

from edgedet.data.dataset import Dataset, Sample
from edgedet.errors import EdgedetError


def make(classes=("dent",), **sizes):
    sample = Sample("a", list, np.zeros((len(classes), 4), np.float32), np.arange(len(classes)))
    return Dataset("plates", "voc", classes, {split: [sample] * size for split, size in sizes.items()})


@pytest.mark.parametrize(
    ("sizes", "name", "expected"),
    [
        ({"train": 1, "test": 2, "val": 3}, None, "val"),
        ({"train": 1, "val": 0, "test": 2}, None, "test"),
        ({"all": 1}, None, "all"),
        ({"all": 1}, "ALL", "all"),
        ({"train": 1, "val": 2}, "Validation", "val"),
        ({"train": 1, "val": 2}, "train2017", "train"),
    ],
)
def test_split(sizes, name, expected):
    found, samples = make(**sizes).split(name)
    assert (found, len(samples)) == (expected, sizes[expected])


@pytest.mark.parametrize("name", ["test", "val", "night", ""])
def test_an_unknown_or_empty_split_lists_the_choices(name):
    with pytest.raises(EdgedetError, match=rf"'{name}'.*train \(2 images\)"):
        make(train=2, val=0).split(name)


def test_a_set_without_images_has_no_split():
    with pytest.raises(EdgedetError, match="no labelled images"):
        make(all=0).split(None)


@pytest.mark.parametrize(
    ("ours", "model", "expected"),
    [
        (("dent", "rust"), ["rust", "pit", "dent"], [2, 0]),
        (("Rolled in scale", "pin-hole"), ["pinhole", "rolled-in_scale"], [1, 0]),
        (("A", "a"), ["a", "A"], [1, 0]),
        ((), ["dent"], []),
    ],
)
def test_with_classes_matches_by_name(ours, model, expected):
    original = make(ours, all=1)
    renumbered = original.with_classes(model)
    assert renumbered.classes == tuple(model)
    assert renumbered.splits["all"][0].class_id.tolist() == expected
    assert original.splits["all"][0].class_id.tolist() == list(range(len(ours)))


@pytest.mark.parametrize("model", [["dent", "rust"], ["dent", "pin_hole", "Pinhole"]])
def test_with_classes_names_what_is_lacking_or_ambiguous(model):
    with pytest.raises(EdgedetError, match=r"lacks: 'pin hole'\."):
        make(("dent", "pin hole"), all=1).with_classes(model)
