import os
import shutil
import string
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fslkit import FslError, find_images, read_layout

ROOT = Path("root")


def write_tree(photos, masks=""):
    """Write the space-separated files, or `0.png` in each directory, as noise or as binary masks."""
    rng = np.random.default_rng(0)
    for names, is_mask in ((photos, False), (masks, True)):
        for name in names.split():
            path = ROOT / name if Path(name).suffix else ROOT / name / "0.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = np.tri(64, dtype=np.uint8) * 255 if is_mask else rng.integers(0, 256, (64, 64), np.uint8)
            Image.fromarray(pixels).save(path, quality=90)
    return ROOT


def count_images(root):
    return {name: len(paths) for name, paths in read_layout(root).classes.items()}


@pytest.mark.parametrize(
    ("photos", "masks"),
    [
        ("train/cat valid/cat test/dog", ""),
        ("Training_Set/cat Training_Set/dog test2017/cat", ""),
        ("seg_train/seg_train/cat seg_train/seg_train/dog seg_test/seg_test/cat seg_pred/seg_pred", ""),
        ("train/cat train/cat/1.png train/dog test sample.png", ""),
        ("support/cat support/dog query/cat", ""),
        ("images/train/cat images/val/cat images/val/dog", "masks/train/cat"),
        ("train/cat test/cat test/dog", "ground_truth/dog/0_mask.png"),
        ("train/images/cat train/images/dog val/images/cat", "train/masks/cat val/masks/cat"),
        ("cat/train cat/test dog/train", "cat/ground_truth/crack"),
        ("cat/images cat/images/1.png dog/images", "cat/masks dog/masks/0.jpg"),
        ("cat cat/1.png dog", "masks/cat masks/dog"),
        ("cat cat/1.png dog", "cat/0_mask.png cat/1_mask_2.png dog/0_label.bmp"),
        ("cat/0.jpg cat/1.jpg dog/0.jpg", "cat/0.png cat/1.png dog/0.png"),
    ],
)
def test_splits_are_pooled_without_masks(photos, masks):
    assert count_images(write_tree(photos, masks)) == {"cat": 2, "dog": 1}


@pytest.mark.parametrize(
    ("photos", "masks", "expected"),
    [
        ("train car", "", {"train": 1, "car": 1}),
        ("train/steam train/diesel car bus", "", {"train": 2, "car": 1, "bus": 1}),
        ("freight_train/a freight_train/b toy_train/a", "", {"freight_train": 2, "toy_train": 1}),
        ("valid/a valid/b invalid/a", "", {"valid": 2, "invalid": 1}),
        ("masks gloves", "", {"masks": 1, "gloves": 1}),
        ("train/masks train/gloves test/masks", "", {"masks": 2, "gloves": 1}),
        ("costume costume/masks costume/0_mask.png suit", "", {"costume": 3, "suit": 1}),
        ("images text", "", {"images": 1, "text": 1}),
        ("", "mask glove", {"mask": 1, "glove": 1}),
    ],
)
def test_classes_may_be_named_like_splits_or_masks(photos, masks, expected):
    assert count_images(write_tree(photos, masks)) == expected


def test_empty_class_directory_in_one_split_is_allowed():
    (write_tree("train/cat train/dog val/cat") / "val/dog").mkdir()
    splits = read_layout(ROOT).splits
    assert {name: list(classes) for name, classes in splits.items()} == {"train": ["cat", "dog"], "validation": ["cat"]}


@pytest.mark.parametrize(
    ("photos", "expected"),
    [
        ("train test", "no class directories"),
        ("train/cat test/cat more/cat", "and also more"),
        ("train/cat train/dog new", "and also new"),
        ("train/Cat test/cat", "'Cat' and 'cat'"),
        ("great_tit great__tit", "case or spacing"),
    ],
)
def test_ambiguous_layout_is_refused(photos, expected):
    with pytest.raises(FslError, match=expected):
        read_layout(write_tree(photos))


def test_alphabet_may_have_both_cases():
    if len(list(write_tree(" ".join(string.ascii_letters)).iterdir())) < 52:
        pytest.skip("the file system ignores case")
    assert len(count_images(ROOT)) == 52


@pytest.mark.parametrize(
    ("link", "target", "expected"),
    [
        ("bird", "../unplugged/bird", "bird is a link to .*does not exist"),
        ("cat/2024", "../../unplugged", "2024 is a link to .*does not exist"),
        ("cat/up", "..", "up is a link to .*above"),
        ("up", "..", "up is a link to .*above"),
        ("all", ".", "A link makes"),
        ("cat/more", "../dog", "A link makes"),
    ],
)
def test_misleading_link_is_named(link, target, expected):
    (write_tree("cat dog") / link).symlink_to(target)
    with pytest.raises(FslError, match=expected):
        read_layout(ROOT)


def test_other_links_are_followed():
    write_tree("cat dog ../elsewhere")
    for link, target in {"bird": "../elsewhere", "cat/self": ".", "README.txt": "gone.txt"}.items():
        (ROOT / link).symlink_to(target)
    assert count_images(ROOT) == {"bird": 1, "cat": 1, "dog": 1}


def test_directories_without_inode_numbers_are_listed(monkeypatch):
    (write_tree("cat dog/old") / "cat/cycle").symlink_to("..")
    stat = Path.stat
    monkeypatch.setattr(
        Path, "stat", lambda path, **options: os.stat_result((stat(path, **options)[0], 0, *stat(path, **options)[2:]))
    )
    assert find_images(ROOT) == [ROOT / "cat/0.png", ROOT / "dog/old/0.png"]


def test_latin1_class_name_is_refused():
    (write_tree("cat dog") / "cat").rename(os.fsdecode(b"root/caf\xe9"))
    with pytest.raises(FslError, match=r"not valid UTF-8: 'caf\\xe9'"):
        read_layout(ROOT)


def write_unflagged_zip(names, encoding):
    """Write `names` without the flag that declares UTF-8."""
    with zipfile.ZipFile("photos.zip", "w") as archive:
        for index, name in enumerate(names):
            archive.write(write_tree("cat") / "cat/0.png", str(index) * len(name.encode(encoding)))
    content = Path("photos.zip").read_bytes()
    for index, name in enumerate(names):
        content = content.replace(str(index).encode() * len(name.encode(encoding)), name.encode(encoding))
    Path("photos.zip").write_bytes(content)
    return Path("photos.zip")


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis"])
def test_zip_with_legacy_class_names_is_refused(encoding):
    with pytest.raises(FslError, match="legacy encoding"):
        read_layout(write_unflagged_zip(["方格/a.png", "条/a.png"], encoding))


def test_zip_with_decodable_class_names_is_read():
    assert list(count_images(write_unflagged_zip(["方格/a.png", "条/a.png"], "utf-8"))) == ["方格", "条"]
    assert list(count_images(write_unflagged_zip(["方格/cat/条.png", "方格/dog/a.png"], "gbk"))) == ["cat", "dog"]
    shutil.rmtree(ROOT)
    assert list(count_images(Path(shutil.make_archive("flagged", "zip", write_tree("Bär café"))))) == ["Bär", "café"]


@pytest.mark.parametrize("directories", ["fold1/a fold1/b fold2/a fold2/b", "train/a train/b test/unknown"])
def test_fold_and_placeholder_directories_are_not_classes(tmp_path, directories):
    for directory in directories.split():
        (tmp_path / "root" / directory).mkdir(parents=True)
        (tmp_path / "root" / directory / "0.png").touch()
    assert list(read_layout(tmp_path / "root").classes) == ["a", "b"]
