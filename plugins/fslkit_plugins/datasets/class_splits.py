"""Assigns classes to splits at random."""

from numpy.random import default_rng

from fslkit import Dataset, emit_notice, format_list, option

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class RandomSplitDataset(Dataset):
    """A data set whose classes are assigned to splits at random, unless its files name the splits."""

    test: float = option(0.2, "The fraction of classes to test on, if root names no splits.", at_least=0, at_most=1)
    validation: float = option(0.2, "The fraction to validate on. Test classes are drawn first.", at_least=0, at_most=1)
    seed: int = option(0, "Seed of the random assignment of classes to splits.", at_least=0)

    def assign_classes(self, classes: list[str]) -> dict[str, list[str]]:
        self.random_splits = True
        if (splits := self._select_recorded_classes(classes)) is not None:
            return splits
        counts = {"test": round(self.test * len(classes)), "validation": round(self.validation * len(classes))}
        splits = split_classes(classes, counts, self.seed)
        sizes = ", ".join(f"{len(names)} {name}" for name, names in splits.items())
        emit_notice(f"Split {len(classes)} classes: {sizes}. dataset.test and dataset.validation set the fractions.")
        return splits

    def _select_recorded_classes(self, classes: list[str]) -> dict[str, list[str]] | None:
        """A stored run's splits, without removed classes. None if `classes` are mostly those of other data."""
        recorded = self.recorded_classes or {}
        available, known = set(classes), {name for names in recorded.values() for name in names}
        if 2 * len(known & available) <= len(known):
            return None
        for names, cause in ((available - known, "were added after"), (known - available, "were removed after")):
            if names:
                emit_notice(f"Not scoring the classes that {cause} the run: {format_list(sorted(names))}.")
        return {split: [name for name in names if name in available] for split, names in recorded.items()}


def split_classes(names: list[str], counts: dict[str, int], seed: int) -> dict[str, list[str]]:
    """Assign `counts[split]` random `names` to each split, and the rest to "train"."""
    shuffled = [names[index] for index in default_rng(seed).permutation(len(names))]
    splits = {}
    for split, count in counts.items():
        splits[split], shuffled = sorted(shuffled[:count]), shuffled[count:]
    return {"train": sorted(shuffled), **splits}
