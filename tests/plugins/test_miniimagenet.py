import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fslkit import FslError
from fslkit_plugins.datasets.miniimagenet import _CLASSES, MiniImageNet
from fslkit_plugins.datasets.pickles import load_arrays

FILES = {"train": "train", "validation": "val", "test": "test"}
CLASSES = {split: names.split() for split, names in _CLASSES.items()}


@pytest.fixture(scope="module")
def flat_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("mini")
    (root / "images").mkdir()
    for number, name in enumerate(sum(CLASSES.values(), [])):  # noqa: RUF017
        for copy in range(2):
            Image.new("RGB", (8, 8), (2 * number, 200 * copy, 0)).save(root / "images" / f"{name}{copy:08}.jpg")
    return root


def load_fingerprints(root):
    splits = MiniImageNet(root=root).load()
    return {name: (list(split.class_names), split.fingerprint()) for name, split in splits.items()}


def test_split_is_64_16_20_with_no_class_twice(flat_directory):
    splits = MiniImageNet(root=flat_directory).load()
    assert [len(each.class_names) for each in splits.values()] == [64, 16, 20]
    assert len({name for each in splits.values() for name in each.class_names}) == 100


@pytest.mark.parametrize(
    "top", [FILES.get, lambda split: "train"], ids=["by split", "misleading top-level directories"]
)
def test_class_directories_equal_a_flat_directory(flat_directory, top):
    for split, names in CLASSES.items():
        for name in names:
            (directory := Path("copy", top(split), name)).mkdir(parents=True)
            for path in flat_directory.glob(f"images/{name}*"):
                shutil.copy(path, directory / path.name[9:])
    assert load_fingerprints(Path("copy")) == load_fingerprints(flat_directory)


@pytest.mark.parametrize(
    ("row", "encoding"), [("{0},{1}\n", "utf-8"), ('"{0}";"{1}"\r\n\r\n', "utf-8-sig"), ("{1}\t{0}\n", "utf-16")]
)
def test_tables_in_any_separator_and_encoding(flat_directory, row, encoding):
    shutil.copytree(flat_directory, "copy")
    for split, names in CLASSES.items():
        rows = [("filename", "label")] + [(f"{name}{copy:08}.jpg", name) for name in names for copy in (1, 0)]
        Path("copy", f"{FILES[split].title()}.csv").write_text("".join(row.format(*each) for each in rows), encoding)
    assert load_fingerprints(Path("copy")) == load_fingerprints(flat_directory)
    Path("copy/images", rows[1][0]).unlink()
    with pytest.raises(FslError, match=f"lists {rows[1][0]}, which is not in"):
        load_fingerprints(Path("copy"))
    Path("copy/Val.csv").unlink()
    with pytest.raises(FslError, match="no such file for validation"):
        load_fingerprints(Path("copy"))


def test_missing_class_is_named(flat_directory):
    shutil.copytree(flat_directory, "copy", ignore=shutil.ignore_patterns(CLASSES["test"][0] + "*"))
    with pytest.raises(FslError, match=CLASSES["test"][0]):
        load_fingerprints(Path("copy"))


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("form", ["cache", "bytes keys", "category"])
def test_pickles(tmp_path, form, protocol):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), dtype=np.uint8)
    for split, name in FILES.items():
        key = str.encode if form == "bytes keys" else str
        rows = {key(f"{split}b"): [0, 2], key(f"{split}a"): list(np.array([1, 3]))}
        content, file = {key("image_data"): pixels, key("class_dict"): rows}, f"mini-imagenet-cache-{name}.pkl"
        if form == "category":
            content = {"data": pixels, "labels": [71, 70, 71, 70]}
            file = f"miniImageNet_category_split_{name.replace('train', 'train_phase_train')}.pickle"
        Path(file).write_bytes(pickle.dumps(content, protocol))
    Path("miniImageNet_category_split_train_phase_test.pickle").write_bytes(b"not a few-shot split")
    for split in MiniImageNet(root=tmp_path).load().values():
        assert np.array_equal(split.items.pixels, pixels)
        assert split.labels.tolist() == [1, 0, 1, 0]


def test_pickle_as_python_2_wrote_it():
    """Its text and array bytes are all 8-bit strings."""
    kind = b"cnumpy\ndtype\n(U\x02u1K\x00K\x01tR(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    blank = b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(K\x00tU\x01btR"
    Path("old.pkl").write_bytes(b"}U\x04data" + blank + b"(K\x01(K\x02t" + kind + b"\x89U\x02\xff\x01tbs.")
    assert pickle.loads(Path("old.pkl").read_bytes(), encoding="latin-1")["data"].tolist() == [255, 1]
    assert load_arrays(Path("old.pkl"))["data"].tolist() == [255, 1]


class CodeExecutingObject:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("content", [CodeExecutingObject(), np.array([CodeExecutingObject()]), np.array([{}, 1])])
def test_pickle_runs_nothing_and_holds_no_objects(content):
    Path("bad.pkl").write_bytes(pickle.dumps({"data": content}))
    with pytest.raises(FslError, match="could run code|array of type O"):
        load_arrays(Path("bad.pkl"))
    assert not Path("ran").exists()
