"""What a model takes from its data set besides weights: sizes, pixel range and attribute units."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class DataSizes(NamedTuple):
    """Stored with a run or model, so that later data is prepared as the training data was."""

    vector: int
    """The length of a feature vector, or 0 for images."""
    attributes: int
    white_level: int | None = None
    """See `ImageFormat.white_level`."""
    attribute_names: tuple[str, ...] = ()
    attribute_ranges: tuple[tuple[float, float], ...] = ()
    """Each attribute's minimum and maximum. Empty if attributes are used in their own units."""

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "DataSizes":
        """The inverse of `_asdict`, after JSON has turned the tuples into lists."""
        sizes = cls(**content)
        ranges = tuple((low, high) for low, high in sizes.attribute_ranges)
        return sizes._replace(attribute_names=tuple(sizes.attribute_names), attribute_ranges=ranges)

    def scale_attributes(self, table: ArrayLike) -> NDArray[np.float64]:
        """Map each column of `[classes, A]` to a range of length 1 that contains 0, so that its unit has no effect.

        A signed attribute keeps its zero.
        """
        values = np.asarray(table, np.float64)
        if not self.attribute_ranges:
            return values
        low, high = np.array(self.attribute_ranges).T
        lengths = np.where(high > low, high - low, np.maximum(np.abs(high), 1))
        return np.asarray((values - np.clip(0, low, high)) / lengths)
