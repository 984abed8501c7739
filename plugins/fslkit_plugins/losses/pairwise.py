"""Shared code of the losses on pairs of images, which treat support and queries alike."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fslkit import FslError, Loss, Step, option, squared_distances


class Pairs(NamedTuple):
    """Each is `[N, N]`."""

    distances: Tensor
    positive: Tensor
    """True for two distinct images of one class."""
    negative: Tensor

    @classmethod
    def from_step(cls, step: Step) -> "Pairs":
        if len(step.labels) < 2 * step.support.ways:
            raise FslError("A loss on pairs needs two images a class. Raise sampler.shots or sampler.queries.")
        same = step.labels[:, None] == step.labels
        return cls(squared_distances(step.embeddings, step.embeddings), same.clone().fill_diagonal_(False), ~same)


class MarginLoss(Loss):
    capturable = True
    margin: float = option(1.0, "How much farther a negative should be than a positive.", at_least=0)
    squared: bool = option(True, "Compare squared distances, as UFLST's equations do.")

    def compute_pairs(self, step: Step) -> Pairs:
        pairs = Pairs.from_step(step)
        return pairs if self.squared else pairs._replace(distances=pairs.distances.clamp_min(1e-12).sqrt())

    def average_triplets(self, step: Step, penalty: Callable[[Tensor], Tensor]) -> Tensor:
        """The mean of `penalty(d(anchor, positive) - d(anchor, negative) + margin)` over all triplets."""
        distances, positive, negative = self.compute_pairs(step)
        # Each anchor gets the same number of positives, padded with itself: `nonzero` would synchronise the host.
        rows = torch.arange(len(distances), device=distances.device)
        ranks = torch.arange(1, step.max_class_size, device=distances.device).repeat(len(rows), 1)
        anchors = rows[:, None].expand_as(ranks).flatten()
        positives = torch.searchsorted(positive.cumsum(dim=1), ranks).flatten()
        is_pair = positives < len(rows)
        violations = distances[anchors, positives.where(is_pair, anchors), None] - distances[anchors] + self.margin
        is_triplet = negative[anchors] & is_pair[:, None]
        return (penalty(violations) * is_triplet).sum() / is_triplet.sum()
