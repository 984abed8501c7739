"""One named part of a data set."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from fslkit.base.digests import compute_digest
from fslkit.data.items import ImageFiles, Images, JoinedImages, Mask, Vectors


@attrs.frozen(eq=False)
class Split:
    items: Images | Vectors
    labels: NDArray[np.int64] | None = None
    """For each item, its index in `class_names`. None if the items have no labels."""
    class_names: Sequence[str] = ()
    attributes: NDArray[Any] | None = None
    """`[classes, A]`, in the order of `class_names`."""
    attribute_names: Sequence[str] = ()
    """The name of each column of `attributes`, or empty if they are unknown. Not part of the fingerprint."""

    @classmethod
    def from_files(
        cls,
        files: Mapping[str, Sequence[Path]],
        attributes: NDArray[Any] | None = None,
        attribute_names: Sequence[str] = (),
    ) -> "Split":
        """From the image files of each class, by its name."""
        labels = np.repeat(np.arange(len(files)), [len(paths) for paths in files.values()])
        images = ImageFiles([path for paths in files.values() for path in paths])
        return cls(images, labels, list(files), attributes, attribute_names)

    def __len__(self) -> int:
        return len(self.items)

    def fingerprint(self) -> str:
        return compute_digest(self.items.digests, self.labels, self.attributes)

    def select(self, mask: Mask) -> "Split":
        """The items where `mask` is true, and the classes that still have some."""
        if self.labels is None:
            return Split(self.items.select(mask))
        classes, labels = np.unique(self.labels[mask], return_inverse=True)
        attributes = None if self.attributes is None else self.attributes[classes]
        class_names = [self.class_names[each] for each in classes]
        return Split(self.items.select(mask), labels, class_names, attributes, self.attribute_names)

    def join(self, other: "Split") -> "Split":
        """Concatenate this split and `other`, whose classes must be disjoint from this split's."""
        items: Images | Vectors
        if isinstance(self.items, Vectors):
            assert isinstance(other.items, Vectors)
            items = Vectors(np.concatenate([self.items.features, other.items.features]))
        else:
            assert isinstance(other.items, Images)
            items = JoinedImages(self.items, other.items)
        if self.labels is None or other.labels is None:
            return Split(items)
        labels = np.concatenate([self.labels, other.labels + len(self.class_names)])
        attributes = None
        if self.attributes is not None and other.attributes is not None:
            attributes = np.concatenate([self.attributes, other.attributes])
        attribute_names = () if attributes is None else self.attribute_names
        return Split(items, labels, [*self.class_names, *other.class_names], attributes, attribute_names)
