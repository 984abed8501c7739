"""Episodes, which are tensors of row indices, and the index that samplers draw them from."""

from collections.abc import Sequence

import attrs
import numpy as np
import torch
from torch import Tensor

from fslkit.base.array_types import Indices


@attrs.frozen(eq=False)
class Episodes:
    """E episodes of W classes. Labels are indices into `classes`, so classes may have uneven counts."""

    classes: Tensor
    """`[E, W]` classes of the split."""
    support: Tensor
    """`[E, S]` rows of the split."""
    support_labels: Tensor
    queries: Tensor
    """`[E, Q]` rows of the split."""
    query_labels: Tensor
    unlabelled: Tensor = attrs.field()
    """`[E, U]` rows that a classifier may use without their labels. Empty by default."""

    @unlabelled.default
    def _create_empty_rows(self) -> Tensor:
        return self.support[:, :0]

    @classmethod
    def even(cls, classes: Indices, rows: Indices, shots: int) -> "Episodes":
        """From `[E, W, K]` rows, of which each class's first `shots` are support and the rest queries."""
        table = torch.from_numpy(rows)
        labels = torch.arange(table.shape[1])[:, None].expand_as(table)
        return cls(
            torch.from_numpy(classes),
            table[..., :shots].flatten(1),
            labels[..., :shots].flatten(1),
            table[..., shots:].flatten(1),
            labels[..., shots:].flatten(1),
        )

    @property
    def ways(self) -> int:
        return self.classes.shape[1]

    @property
    def rows(self) -> Tensor:
        """`[E, S + Q + U]`: support, then queries, then unlabelled."""
        return torch.cat([self.support, self.queries, self.unlabelled], dim=1)

    def compute_max_class_size(self) -> int:
        """The largest number of support and query rows that share a label in one episode."""
        labels = torch.cat([self.support_labels, self.query_labels], dim=1)
        return int(labels.new_zeros(self.classes.shape).scatter_add_(1, labels, torch.ones_like(labels)).max())

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, episodes: slice) -> "Episodes":
        return Episodes(*(tensor[episodes] for tensor in attrs.astuple(self, recurse=False)))

    def to(self, device: torch.device) -> "Episodes":
        return Episodes(*(tensor.to(device) for tensor in attrs.astuple(self, recurse=False)))


class Classes:
    """The rows of each class. Rows labelled -1 belong to none."""

    def __init__(self, labels: Indices, names: Sequence[str] = ()) -> None:
        self.labels = labels
        self.sizes: Indices = np.bincount(labels[labels >= 0], minlength=len(names))
        self.names = names or [f"cluster {number}" for number in range(len(self.sizes))]
        self._rows = np.argsort(labels, kind="stable")[np.count_nonzero(labels < 0) :]
        self._starts = np.cumsum(self.sizes) - self.sizes

    def __len__(self) -> int:
        return len(self.sizes)

    def draw(self, classes: Indices, count: int, rng: np.random.Generator) -> Indices:
        """`count` random rows of each class, on a new last axis.

        Rows are distinct. A class with fewer than `count` rows cycles through all of them.
        """
        sizes = self.sizes[classes]
        distinct = np.minimum(sizes, count)
        picks = np.zeros((count, *classes.shape), dtype=np.int64)
        for index in range(count):  # Floyd's sampling: the cost does not grow with the size of a class
            upper_bound = sizes - distinct + index
            pick = rng.integers(0, upper_bound + 1)
            picks[index] = np.where((picks[:index] == pick).any(axis=0), upper_bound, pick)
        picks = np.moveaxis(picks, 0, -1)
        indices = np.arange(count)
        shuffle = np.argsort(rng.random(picks.shape) + (indices >= distinct[..., None]), axis=-1)
        order = np.take_along_axis(shuffle, indices % distinct[..., None], axis=-1)
        rows: Indices = self._rows[self._starts[classes][..., None] + np.take_along_axis(picks, order, axis=-1)]
        return rows
