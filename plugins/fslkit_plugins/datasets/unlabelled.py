from pathlib import Path

from fslkit import (
    Dataset,
    FslError,
    ImageFiles,
    Split,
    find_images,
    find_photos,
    option,
    read_classes,
    read_layout,
    resolve_dataset_root,
    unpack,
)


class Unlabelled(Dataset):
    """Trains on all the images in a directory, at any depth. Without labelled images too, nothing is scored."""

    root: Path = option(doc="A directory, or a zip or tar archive of one.")
    validation: Path | None = option(None, "Other images to validate on, in one directory for each class.")
    test: Path | None = option(None, "Other images to test on, in one directory for each class.")

    def load(self) -> dict[str, Split]:
        labelled = {name: root for name, root in (("validation", self.validation), ("test", self.test)) if root}
        if self.data_version == 1:
            images = find_images(unpack(self.root))
            classes = {name: read_classes(resolve_dataset_root(root)) for name, root in labelled.items()}
        else:
            images = find_photos(unpack(self.root))
            classes = {name: read_layout(root).classes for name, root in labelled.items()}
        images = [path for path in images if not any(map(path.is_relative_to, labelled.values()))]
        if not images:
            raise FslError(f"{self.root} holds no images to train on. Check dataset.root.")
        scored = {name: Split.from_files(files) for name, files in classes.items()}
        return {"train": Split(ImageFiles(images)), **scored}
