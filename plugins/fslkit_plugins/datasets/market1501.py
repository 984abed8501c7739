from pathlib import Path

from fslkit import Dataset, FslError, Split, find_dataset_path, find_images, option
from fslkit_plugins.datasets.class_splits import split_classes

_IGNORED_IDENTITIES = ("-1", "0000")
"""The identities of junk detections and of distractors."""


class Market1501(Dataset):
    """Market-1501 (Zheng et al., 2015) as UFLST splits it: 751 people to train on, and 750 to test."""

    benchmark = True

    root: Path = option(doc="Market-1501-v15.09.15.zip, or its directory.")
    validation_people: int = option(0, "Training identities to hold out for validation.", at_least=0, at_most=749)

    def load(self) -> dict[str, Split]:
        located = find_dataset_path(self.root, "bounding_box_train", "Market-1501-v15.09.15")
        directory = located.parent if located.name == "bounding_box_train" else located
        people = _list_images_by_person(directory, "bounding_box_train")
        assigned = split_classes(list(people), {"validation": self.validation_people}, seed=0)
        splits = {name: Split.from_files({each: people[each] for each in names}) for name, names in assigned.items()}
        return {**splits, "test": Split.from_files(_list_images_by_person(directory, "bounding_box_test", "query"))}


def _list_images_by_person(directory: Path, *parts: str) -> dict[str, list[Path]]:
    """A file's name starts with the person's number."""
    people: dict[str, list[Path]] = {}
    for part in parts:
        if not (directory / part).is_dir():
            raise FslError(f"{directory} has no {part} directory. Use a complete copy of Market-1501.")
        for path in find_images(directory / part):
            people.setdefault(path.name.partition("_")[0], []).append(path)
    return {person: people[person] for person in sorted(people) if person not in _IGNORED_IDENTITIES}
