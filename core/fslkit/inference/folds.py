"""Cross-validation folds that keep near-copies together."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_FOLD_COUNT = 5
_NEVER_HELD_OUT = -1


class Fold(NamedTuple):
    training_rows: Tensor
    test_rows: Tensor
    """One row for each set of near-copies in a class. No copy of one is among `training_rows`."""


class CopyGroups(NamedTuple):
    labels: Tensor
    groups: Tensor
    """`[N]`: ids from 0, equal for near-copies. A group may span several classes."""

    def get_ids(self) -> Tensor:
        """`[N]`: ids from 0, equal for near-copies of the same class."""
        ids: Tensor = (self.labels * len(self.labels) + self.groups).unique(return_inverse=True)[1]
        return ids

    def get_weights(self) -> Tensor:
        """`[N]`, as `Examples.weights`."""
        return 1 / (ids := self.get_ids()).bincount()[ids]

    def get_first_rows(self) -> Tensor:
        """In ascending order, the first row of each set of near-copies in a class."""
        return torch.from_numpy(np.sort(np.unique(self.get_ids().numpy(), return_index=True)[1]))


def split_folds(copies: CopyGroups, is_excluded: Tensor | None = None, *, zero_shot: bool = False) -> list[Fold]:
    """Stratified folds in which every class keeps a training example, unless `zero_shot`, which needs none.

    Rows in the `[N]` mask `is_excluded`, and their copies, are never held out. With nothing to hold out, it is empty.
    """
    labels, groups = copies
    all_rows, first_rows = torch.arange(len(labels)), copies.get_first_rows()
    is_fixed = torch.zeros(len(labels), dtype=torch.bool) if is_excluded is None else is_excluded
    if not zero_shot:
        is_fixed = is_fixed | (labels[first_rows].bincount()[labels] < 2)
    is_testable = torch.isin(all_rows, first_rows) & ~torch.isin(groups, groups[is_fixed])
    if zero_shot:
        return [Fold(all_rows[:0], all_rows[is_testable])] if is_testable.any() else []

    rows = torch.from_numpy(np.random.default_rng(0).permutation(len(labels)))
    rows = rows[labels[rows].argsort(stable=True)]
    rows = rows[is_testable[rows]]
    tested_groups, first_indices = map(torch.from_numpy, np.unique(groups[rows].numpy(), return_index=True))
    group_folds = torch.full_like(all_rows, _NEVER_HELD_OUT)
    group_folds[tested_groups] = first_indices % _FOLD_COUNT
    # Groups that span classes can put a whole class in one fold, which would leave it no training example.
    fold_counts = torch.stack([labels, group_folds[groups]]).unique(dim=1)[0].bincount()
    group_folds[groups[fold_counts[labels] == 1]] = _NEVER_HELD_OUT
    row_folds = group_folds[groups]
    folds = (Fold(all_rows[row_folds != index], rows[row_folds[rows] == index]) for index in range(_FOLD_COUNT))
    return [fold for fold in folds if len(fold.test_rows)]
