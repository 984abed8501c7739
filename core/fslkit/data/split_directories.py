"""Distinguishes directories that hold splits from class directories with similar names."""

import re
from collections import defaultdict
from pathlib import Path

from fslkit.base.errors import FslError, format_list
from fslkit.data.listing import find_images, list_subdirectories, walk_images
from fslkit.data.masks import has_mask_name

_SPLIT_BY_KEYWORD = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    **{name: name for name in ("eval", "evaluation", "holdout", "support", "query", "gallery")},
    **dict.fromkeys(("unlabelled", "unlabeled", "pred", "predict", "prediction"), "unlabelled"),
}
_SPLIT_NAME = re.compile(
    rf"(?P<prefix>.*?[ _.-])??(?P<keyword>{'|'.join(_SPLIT_BY_KEYWORD)})"
    r"[ _.-]?(set|data|dataset|images?|imgs?|split|dir|folder|val|\d+)?"
)
_FOLD_NAME = re.compile(r"(fold|split|cv)[ _.-]?\d+")
_PLACEHOLDER_CLASS_NAMES = ("unknown", "unlabelled", "unlabeled", "all", "test", "test_images")
_IMAGE_DIRECTORY_NAMES = ("images", "image", "imgs", "img", "jpegimages")


def has_images(directory: Path) -> bool:
    return next(walk_images(directory), None) is not None


def _count_classes(directory: Path) -> int:
    return sum(map(has_images, list_subdirectories(directory)))


def skip_wrapper(directory: Path) -> Path:
    """Descend from `directory` to a child such as `images` in `{images,masks}/`, or `train` in `train/train/`."""
    children = list_subdirectories(directory)
    for child in children:
        is_wrapper = child.name.lower() in _IMAGE_DIRECTORY_NAMES or (
            child.name == directory.name and _SPLIT_NAME.fullmatch(child.name.lower())
        )
        if is_wrapper and not any(has_images(each) for each in children if each != child and not has_mask_name(each)):
            return directory if find_images(directory, nested=False) else skip_wrapper(child)
    return directory


def find_split_directories(root: Path) -> dict[Path, str]:
    """Return the split name of each split directory in `root`. Empty if the directories in `root` are classes."""
    children = list_subdirectories(root)
    splits = _match_split_names(children) or _match_fold_names(children)
    if not splits:
        return {}
    class_counts = {directory: _count_classes(skip_wrapper(directory)) for directory in splits}
    with_classes = [directory for directory, count in class_counts.items() if count]
    others = [each.name for each in children if each not in splits and not has_mask_name(each) and has_images(each)]
    has_train = "train" in splits.values()
    if not with_classes:
        if has_train and len(splits) > 1 and not others:
            raise FslError(
                f"{root} has the splits {format_list(each.name for each in splits)}, with no class directories in "
                "them. Move the images into one directory for each class, or list their labels in a CSV file."
            )
        return {}
    if not others:
        return splits
    first = with_classes[0]
    # One `train` beside several other directories is a class of railway trains. Beside only one, it may be either.
    is_ambiguous = has_train and len(others) == 1 and class_counts[first] > 1 and not find_images(first, nested=False)
    if len(with_classes) > 1 or (has_train and len(splits) > 1) or is_ambiguous:
        raise FslError(
            f"{root} has split directories ({format_list(each.name for each in splits)}), and also "
            f"{format_list(others)}. Move those into a split, or out of the tree. If '{first.name}' is a class, move "
            "its images out of its subdirectories."
        )
    return {}


def _match_fold_names(directories: list[Path]) -> dict[Path, str]:
    """`fold1`, `fold2` and so on, if they hold class directories. Otherwise they are classes."""
    folds = [each for each in directories if _FOLD_NAME.fullmatch(each.name.lower()) and _count_classes(each) > 1]
    return {each: each.name for each in folds} if len(folds) > 1 else {}


def is_unlabelled_wrapper(directory: Path) -> bool:
    """Whether a split's only directory has a name that stands for no class, as in Kaggle's `test/unknown/`."""
    return [each.name.lower() in _PLACEHOLDER_CLASS_NAMES for each in list_subdirectories(directory)] == [True]


def _match_split_names(directories: list[Path]) -> dict[Path, str]:
    """A prefix, as in `seg_train`, must be shared by two different splits: `freight_train` alone is a class."""
    by_prefix = defaultdict[str, dict[Path, str]](dict)
    for directory in directories:
        if (match := _SPLIT_NAME.fullmatch(directory.name.lower())) and has_images(directory):
            by_prefix[match["prefix"] or ""][directory] = _SPLIT_BY_KEYWORD[match["keyword"]]
    unprefixed = by_prefix.pop("", {})
    return unprefixed or next((group for group in by_prefix.values() if len(set(group.values())) > 1), {})
