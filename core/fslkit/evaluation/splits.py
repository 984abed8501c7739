"""Loads a recipe's data set, and validates its splits against leakage."""

from functools import cached_property, reduce
from itertools import combinations

import attrs
import numpy as np

from fslkit.base.digests import compute_digest
from fslkit.base.errors import ErrorCollector, FslError, did_you_mean, format_list
from fslkit.base.events import emit_notice
from fslkit.data.copies.grouping import compute_signatures
from fslkit.data.items import Images, JoinedImages, Vectors
from fslkit.data.split import Split
from fslkit.evaluation.leaks import find_copies
from fslkit.evaluation.seen_images import SeenImages
from fslkit.model.data_sizes import DataSizes
from fslkit.recipe.schema import Recipe

SEEN_SPLIT = "test_seen"

ClassesBySplit = dict[str, list[str]]


class Splits:
    """The non-empty splits of a recipe's data set, by name in `loaded`."""

    _duplicates_reported = False

    def __init__(self, recipe: Recipe, recorded_classes: ClassesBySplit | None = None) -> None:
        """`recorded_classes` is a stored run's class assignment, which replaces a data set's random one."""
        dataset = recipe.dataset.create()
        dataset.recorded_classes = recorded_classes
        dataset.data_version = self.data_version = recipe.data_version
        self.train_on_validation = dataset.train_on_validation
        errors = ErrorCollector()
        with errors.at("dataset"):
            self.loaded = {name: split for name, split in dataset.load().items() if len(split)}
            if not self.loaded:
                raise FslError("it holds no images. Check dataset.root.")
            for name, split in self.loaded.items():
                _check_split(name, split)
            if self.data_version > 1:
                self.loaded = {name: _expand_pages(split) for name, split in self.loaded.items()}
            self.sizes = self._measure_sizes()
            self.random_classes: ClassesBySplit | None = None
            if dataset.random_splits:
                self.random_classes = {name: list(split.class_names) for name, split in self.loaded.items()}
            if dataset.test_seen:
                self._hold_out(dataset.test_seen, "train", "validation")
            for (first_name, first), (second_name, second) in combinations(self.loaded.items(), 2):
                if {first_name, second_name} in ({SEEN_SPLIT, "train"}, {SEEN_SPLIT, "validation"}):
                    continue
                if shared_classes := sorted(set(first.class_names) & set(second.class_names)):
                    raise FslError(
                        f"the {first_name} and {second_name} splits share classes: {format_list(shared_classes)}. "
                        "Few-shot evaluation requires disjoint classes, so put each class in one split."
                    )
        errors.raise_if_any()

    def _measure_sizes(self) -> DataSizes:
        first_split = next(iter(self.loaded.values()))
        sizes = DataSizes(first_split.items.features.shape[1] if isinstance(first_split.items, Vectors) else 0, 0)
        if self.data_version > 1 and not sizes.vector:
            images = JoinedImages(*(split.items for split in self.loaded.values() if isinstance(split.items, Images)))
            sizes = sizes._replace(white_level=images.measure_white_level())
        if first_split.attributes is None:
            return sizes
        attributes = np.concatenate(
            [split.attributes for split in self.loaded.values() if split.attributes is not None]
        )
        ranges = (
            ()
            if self.data_version == 1
            else tuple((float(column.min()), float(column.max())) for column in attributes.T)
        )
        attribute_names = tuple(first_split.attribute_names)
        return sizes._replace(attributes=attributes.shape[1], attribute_names=attribute_names, attribute_ranges=ranges)

    def _hold_out(self, fraction: float, *split_names: str) -> None:
        """Move `fraction` of each class of `split_names` to the seen split. Near and exact copies stay together."""
        if SEEN_SPLIT in self.loaded:
            raise FslError(f"it has a {SEEN_SPLIT} split of its own. Set dataset.test_seen=0.")
        parts = []
        for name in filter(self.loaded.__contains__, split_names):
            if (labels := (split := self.loaded[name]).labels) is None:
                raise FslError(f"the {name} split has no classes to hold out from. Set dataset.test_seen=0.")
            digests = split.items.digests
            digests = digests[find_copies(self.get_seen_images(split), SeenImages(), digests[:0]).groups]
            class_masks = (labels == label for label in np.unique(labels))
            class_digests = [np.unique(digests[mask]) for mask in class_masks]
            held_out_counts = (min(max(1, round(fraction * len(unique))), len(unique) - 1) for unique in class_digests)
            is_held_out = np.isin(
                digests,
                np.concatenate([unique[:count] for unique, count in zip(class_digests, held_out_counts, strict=True)]),
            )
            self.loaded[name] = split.select(~is_held_out)
            parts.append(split.select(is_held_out))
        if parts:
            self.loaded[SEEN_SPLIT] = reduce(Split.join, parts)

    def create_calibration_splits(self) -> "Splits":
        """Return splits for calibrating the seen-class bias without test images.

        20% of the training images form the seen split, and the validation classes are the unseen classes.
        """
        splits = object.__new__(Splits)
        splits.sizes, splits.data_version = self.sizes, self.data_version
        splits.train_on_validation, splits.random_classes = False, None
        splits.loaded = {name: self.get_split(name) for name in ("train", "validation")}
        splits._hold_out(0.2, "train")
        return splits

    @staticmethod
    def compute_key(recipe: Recipe) -> str:
        """Return a digest of the recipe's data set table and `data_version`."""
        return compute_digest(recipe.dataset.to_named_table(), recipe.data_version)

    @classmethod
    def load_cached(
        cls, recipe: Recipe, cache: "dict[str, Splits]", recorded_classes: ClassesBySplit | None = None
    ) -> "Splits":
        """Return the recipe's splits from `cache`, loading and adding them on a miss."""
        key = cls.compute_key(recipe)
        if recorded_classes and (key not in cache or cache[key].random_classes != recorded_classes):
            key = compute_digest(key, recorded_classes)
        if key not in cache:
            cache[key] = cls(recipe, recorded_classes)
        return cache[key]

    def report_duplicates(self) -> None:
        """Emit a notice, once, of the images that are in two splits. `EvaluationProtocol` excludes them."""
        if self._duplicates_reported:
            return
        self._duplicates_reported = True
        for (first_name, first), (second_name, second) in combinations(self.loaded.items(), 2):
            _, first_rows, second_rows = np.intersect1d(first.items.digests, second.items.digests, return_indices=True)
            if len(first_rows):
                row_pairs = zip(first_rows[:3], second_rows, strict=False)
                examples = format_list(f"{first.items.name(a)} = {second.items.name(b)}" for a, b in row_pairs)
                emit_notice(
                    f"{len(first_rows)} images are in both the {first_name} and {second_name} splits, "
                    f"such as {examples}."
                )

    def get_split(self, name: str) -> Split:
        if name not in self.loaded:
            raise FslError(f"the data set has no '{name}' split with images. {did_you_mean(name, self.loaded)}")
        return self.loaded[name]

    @cached_property
    def training(self) -> Split:
        return self.train_and_validation if self.train_on_validation else self.get_split("train")

    @cached_property
    def train_and_validation(self) -> Split:
        return self.get_split("train").join(self.get_split("validation"))

    def get_final_split(self, recipe: Recipe) -> Split:
        """Return the split that the recipe's final weights are trained on."""
        return self.train_and_validation if recipe.train.refit else self.training

    def describe_earlier_splits(self, split_name: str) -> SeenImages:
        """Return the images of the splits that a model may use before it is scored on the split `split_name`."""
        names = {"train": (), "validation": ("train",)}.get(split_name, ("train", "validation"))
        return sum((self.get_seen_images(self.loaded[name]) for name in names if name in self.loaded), SeenImages())

    def get_seen_images(self, split: Split) -> SeenImages:
        """Return the images and classes that a model sees when it is trained on `split`."""
        seen_images = SeenImages(trained=split.items.digests, class_names=tuple(split.class_names))
        if self.data_version == 1 or isinstance(split.items, Vectors):
            return seen_images
        labels = np.full(len(split), "") if split.labels is None else np.array(split.class_names, str)[split.labels]
        signatures = compute_signatures(split.items)
        return attrs.evolve(
            seen_images, signatures=signatures, signature_digests=seen_images.trained, signature_labels=labels
        )

    def get_final_seen_images(self, recipe: Recipe) -> SeenImages:
        """Return the images and classes that a model sees when it is trained on `final(recipe)`."""
        names = ("train", "validation") if recipe.train.refit or self.train_on_validation else ("train",)
        return sum((self.get_seen_images(self.get_split(name)) for name in names), SeenImages())

    def has_random_classes(self, name: str) -> bool:
        """Return whether the classes of the split `name` depend on dataset.seed. False for `data_version` 1."""
        return self.data_version > 1 and name in (self.random_classes or ()) and len(self.random_classes or ()) > 1

    @cached_property
    def fingerprint(self) -> str:
        return compute_digest({name: split.fingerprint() for name, split in self.loaded.items()})


def _expand_pages(split: Split) -> Split:
    """Return `split` with one image per page of each multi-page file, labelled with the file's class."""
    if isinstance(split.items, Vectors):
        return split
    images, indices = split.items.expand_pages()
    return attrs.evolve(split, items=images, labels=None if split.labels is None else split.labels[indices])


def _check_split(name: str, split: Split) -> None:
    class_count = len(split.class_names)
    labels = split.labels
    if labels is not None and (labels.shape != (len(split),) or labels.min() < 0 or labels.max() >= class_count):
        raise FslError(
            f"the {name} split needs a label from 0 to {class_count - 1} for each of its {len(split)} items."
        )
    if split.attributes is not None and (
        len(split.attributes) != class_count or not np.isfinite(split.attributes).all()
    ):
        raise FslError(f"the {name} split needs a row of finite attributes for each of its {class_count} classes.")
    if isinstance(split.items, Vectors) and not np.isfinite(split.items.features).all():
        raise FslError(f"the {name} split has features that are not finite. Remove those rows.")
