from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fslkit import FslError
from fslkit.data.examples import read_examples
from fslkit.data.labels import convert_labels

FILES = ["in/a.png", "in/b.png", "in/c.png"]


@pytest.fixture(autouse=True)
def _write_files(_change_to_temporary_directory):
    Path("in").mkdir()
    for name in FILES:
        Image.new("L", (8, 8)).save(name)


def read_labels(examples, labels=None):
    return [label for _, label in read_examples(examples, labels)]


@pytest.mark.parametrize(
    "labels",
    [
        [2, 10, 2],
        [2, 10.0, np.float32(2)],
        np.array([2, 10, 2], np.uint8),
        np.array([[2], [10], [2]]),
        torch.tensor([2, 10, 2], dtype=torch.bfloat16),
        list(torch.tensor([2, 10, 2])),
        {"in/c.png": 2, Path("in/b.png"): 10, "in/a.png": 2, "in/other.png": 7},
        {"c.png": 2, "b.png": 10, "a.png": 2},
    ],
)
@pytest.mark.parametrize("examples", [FILES, np.array(FILES), "in"])
def test_integer_labels_keep_their_type(examples, labels):
    assert [(label, type(label)) for label in read_labels(examples, labels)] == [(2, int), (10, int), (2, int)]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([1, "1", 1.0], ["1", "1", "1"]),
        (["1", "2", "2"], ["1", "2", "2"]),
        ([1, "cat", 0.5], ["1", "cat", "0.5"]),
        (np.array([b"cat", b"dog", b"cat"]), ["cat", "dog", "cat"]),
    ],
)
def test_other_labels_become_text(labels, expected):
    assert read_labels(FILES, labels) == expected


def test_mappings_are_read_in_either_direction():
    assert read_labels({3: FILES[:2], 4: FILES[2]}) == [3, 3, 4]
    assert read_labels(dict(zip(FILES, ["in", "in", "out"], strict=True))) == ["in", "in", "out"]


def test_pandas_labels():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"path": FILES, "label": [5, 6, 7]}, index=[2, 0, 1])
    assert read_labels(frame.path, frame.label) == read_labels(FILES, frame[["label"]]) == [5, 6, 7]
    assert read_labels(FILES[::-1], frame.set_index("path").label) == [7, 6, 5]
    with pytest.raises(FslError, match=r"labels\[1\]"):
        read_labels(FILES, pandas.Series([1, None, 2], dtype="Int64"))


@pytest.mark.parametrize(
    ("examples", "labels", "expected"),
    [
        (FILES, np.eye(3), "one-hot"),
        (FILES, list(torch.eye(3)), "one-hot"),
        (FILES, "abc", "type str"),
        (FILES, {"a", "b", "c"}, "type set"),
        (FILES, 3, "type int"),
        (set(FILES), [1, 2, 3], "examples is a set"),
        ({"cat": FILES}, [1], "examples is a mapping"),
        (FILES, [1, float("nan"), 2], r"labels\[1\] is nan"),
        (FILES, np.array(["a", "b", np.nan]), r"labels\[2\] is 'nan'"),
        (FILES, ["a", None, "b"], r"labels\[1\] is None"),
        (FILES, ["Cat", "cat", "dog"], "differ only in case"),
        (FILES, [1, 2], "3 images and 2 labels"),
        (FILES, {"in/a.png": 1}, "no key for in.b.png"),
        (FILES, {0: "a", 1: "b", 2: "c"}, "the key 0"),
        ([np.zeros((8, 8), np.uint8)], {"a.png": 1}, "in memory"),
    ],
)
def test_invalid_labels_are_refused(examples, labels, expected):
    with pytest.raises(FslError, match=expected):
        read_examples(examples, labels)


def test_one_key_does_not_label_two_files():
    Image.new("L", (8, 8)).save("a.png")
    with pytest.raises(FslError, match="matches"):
        read_examples(["a.png", "in/a.png"], {"a.png": 1})


def test_reused_frame_buffer_is_copied():
    def generate_frames():
        buffer = np.zeros((8, 8), np.uint8)
        for value in range(3):
            buffer[:] = value
            yield buffer

    assert [(frame[0, 0], label) for frame, label in read_examples(generate_frames(), [5, 6, 7])] == [
        *((0, 5), (1, 6), (2, 7))
    ]


def test_pages_take_their_own_label_or_their_files():
    Image.new("L", (8, 8)).save("two.tif", save_all=True, append_images=[Image.new("L", (8, 8))])
    files = ["two.tif", FILES[0]]
    assert read_labels(files, [1, 2]) == read_labels(files, {"two.tif": 1, "a.png": 2}) == [1, 1, 2]
    assert read_labels(files, [1, 2, 3]) == [1, 2, 3]
    assert read_labels(files, {"two.tif#page=2": 2, "two.tif#page=1": 1, "a.png": 3}) == [1, 2, 3]
    Path("labels.csv").write_text("two.tif#page=2,cat\ntwo.tif,dog\n")
    pairs = [(str(page), label) for page, label in read_examples("labels.csv", None)]
    assert pairs == [("two.tif#page=2", "cat"), ("two.tif#page=1", "dog"), ("two.tif#page=2", "dog")]


def test_minus_one_is_a_class_only_opposite_plus_one():
    assert convert_labels([-1, 1, 1]) == [-1, 1, 1]
    with pytest.raises(FslError, match=r"labels\[1\] is -1"):
        convert_labels([0, -1, 1])
