from pathlib import Path

from fslkit import (
    FslError,
    Layout,
    Split,
    format_list,
    list_subdirectories,
    option,
    read_classes,
    read_layout,
    resolve_dataset_root,
)
from fslkit_plugins.datasets.class_splits import SPLIT_NAMES, RandomSplitDataset
from fslkit_plugins.datasets.split_options import check_split_options_unset


class Folder(RandomSplitDataset):
    """`root/class/...`, split by class at random, or `root/{train,validation,test}/class/...`."""

    root: Path = option(doc="A directory, or a zip or tar archive of one.")

    def load(self) -> dict[str, Split]:
        layout = _read_version_1_layout(self.root) if self.data_version == 1 else read_layout(self.root)
        if unknown := [name for name in layout.splits if name not in SPLIT_NAMES]:
            raise FslError(f"{self.root} has the splits {format_list(unknown)}. Name them train, validation and test.")
        if layout.splits and self.data_version > 1:
            check_split_options_unset(self, str(self.root))
        if layout.splits:
            return {name: Split.from_files(classes) for name, classes in layout.splits.items()}
        classes = layout.classes
        splits = self.assign_classes(list(classes))
        return {name: Split.from_files({each: classes[each] for each in names}) for name, names in splits.items()}


def _read_version_1_layout(root: Path) -> Layout:
    """Read every image, masks included, and recognise only the split directories in `SPLIT_NAMES`."""
    directory = resolve_dataset_root(root)
    named = {
        SPLIT_NAMES[each.name.lower()]: each
        for each in list_subdirectories(directory)
        if each.name.lower() in SPLIT_NAMES
    }
    if any(map(list_subdirectories, named.values())):
        return Layout({}, {name: read_classes(each) for name, each in named.items()})
    return Layout(read_classes(directory), {})
