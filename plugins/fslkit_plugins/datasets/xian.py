from pathlib import Path

import numpy as np
from scipy import io

from fslkit import Dataset, FslError, Split, Vectors, find_dataset_path, option

_INDEX_KEYS = {"train": "train_loc", "validation": "val_loc", "test": "test_unseen_loc", "test_seen": "test_seen_loc"}


class Xian(Dataset):
    """The ResNet-101 features and proposed splits of Xian et al. (2018): CUB, SUN, AWA1, AWA2 or APY."""

    benchmark = True

    root: Path = option(doc="The directory with res101.mat and att_splits.mat, such as xlsa17/data/CUB.")

    def load(self) -> dict[str, Split]:
        splits_file = find_dataset_path(self.root, "att_splits.mat")
        features_file = find_dataset_path(splits_file.parent, "res101.mat")
        try:
            annotations = io.loadmat(splits_file, squeeze_me=True)
            images = io.loadmat(features_file, variable_names=("features", "labels"), squeeze_me=True)
            names = [str(each).strip() for each in annotations["allclasses_names"]]
            all_rows = Split(
                Vectors(images["features"].T), images["labels"].astype(np.int64) - 1, names, annotations["att"].T
            )
            masks = {name: np.zeros(len(all_rows), bool) for name in _INDEX_KEYS}
            for name, key in _INDEX_KEYS.items():
                masks[name][annotations[key].astype(np.int64) - 1] = True
            for name in ("train", "validation"):  # the first edition listed the seen test images there too
                masks[name] &= ~masks["test_seen"]
            return {name: all_rows.select(mask) for name, mask in masks.items()}
        except (ValueError, LookupError, TypeError, NotImplementedError, io.matlab.MatReadError) as error:
            raise FslError(
                f"{splits_file.parent} does not hold a matching res101.mat and att_splits.mat ({error!r}). "
                "Use the original files."
            ) from error
