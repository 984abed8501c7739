"""The pseudo-labeller slot. Shapes: N images, D features."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Literal

import attrs
import numpy as np
from torch import Tensor

from fslkit.base.array_types import Indices
from fslkit.base.options import option
from fslkit.contracts.component import Component


@attrs.frozen(eq=False)
class Clustering:
    """The result of `PseudoLabeller.label`."""

    labels: Indices
    """`[N]` integers: each image's cluster index, or -1 for noise. Indices need not be consecutive."""
    details: Mapping[str, float] = attrs.field(factory=dict)
    """Scalars to log in the round's `labels` record of metrics.jsonl, by name."""


@attrs.frozen(eq=False)
class Neighbours:
    """The result of `PseudoLabeller.neighbours`."""

    distance: str
    """The display name of the distance, such as "k-reciprocal"."""
    rows: Indices
    """`[N, count]`: the indices of each image's nearest other images, nearest first, padded with -1."""


class PseudoLabeller(Component):
    """Assigns cluster labels to the training images at the start of each round. Implement `label`."""

    needs_features: ClassVar[bool] = True
    """If False, no image is embedded and `label` receives an `[N, 0]` tensor."""
    min_size: int = option(1, "The minimum cluster size. Smaller clusters are treated as noise.", at_least=1)
    features_of: Literal["own", "start_from"] = option(
        "own", "start_from clusters that run's features in every round, and trains this run's weights from scratch."
    )

    @abstractmethod
    def label(self, features: Tensor, rng: np.random.Generator) -> Clustering:
        """Cluster `[N, D]` features, which are on the run's device. Use `rng` for all randomness."""

    def neighbours(self, features: Tensor, count: int) -> Neighbours | None:
        """Return each image's `count` nearest neighbours under this labeller's own distance, for the HTML report.

        `features` is `[N, D]`, where N is at most 2,000. The default returns None, which means no custom distance.
        """
        return None
