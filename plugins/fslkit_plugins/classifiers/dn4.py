"""DN4 (Li et al., 2019). Shapes: E episodes, W ways, Q queries, C channels, P positions, M descriptors per class."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from fslkit import Classifier, Predictor, Shapes, Support, option
from fslkit_plugins.classifiers.batching import split_rows


def _split_descriptors(features: Tensor, channel_count: int) -> Tensor:
    """`[E, N, C * P]` flattened maps to `[E, N, P, C]` descriptors of unit length."""
    return functional.normalize(features.unflatten(2, (channel_count, -1)).mT, dim=-1)


class _Dn4Predictor(Predictor):
    descriptors: Tensor
    """`[E, W, M, C]`, padded to the largest class."""
    is_padding: Tensor
    """`[E, W, M]`."""
    rank_weights: Tensor
    """`[E, W, k]`: 1 for each neighbour. A class with fewer than `k` descriptors spreads `k` over those it has."""

    def forward(self, queries: Tensor) -> Tensor:
        descriptors = _split_descriptors(queries, self.descriptors.shape[3])
        if torch.compiler.is_compiling():  # a graph takes any number of queries
            return self._score_descriptors(descriptors)
        batches = split_rows(queries.shape[1], descriptors.shape[2] * self.is_padding.numel())
        return torch.cat([self._score_descriptors(descriptors[:, rows]) for rows in batches], dim=1)

    def _score_descriptors(self, descriptors: Tensor) -> Tensor:
        """`[E, Q, P, C]` to `[E, Q, W]`."""
        cosines = descriptors.flatten(1, 2) @ self.descriptors.flatten(1, 2).mT
        cosines = cosines.unflatten(2, self.is_padding.shape[1:]).masked_fill(self.is_padding[:, None], -2)
        sums = (cosines.topk(self.rank_weights.shape[2]).values * self.rank_weights[:, None]).sum(dim=3)
        logits: Tensor = sums.unflatten(1, (-1, descriptors.shape[2])).sum(dim=2)
        return logits


class Dn4(Classifier):
    """Li et al. (2019): a logit sums the cosines of each local descriptor with its `k` nearest in the class."""

    k: int = option(3, "Neighbours of each descriptor in each class.", at_least=1, at_most=1024)

    @property
    def required_inputs(self) -> frozenset[str]:
        return frozenset({"shots", "feature_maps"})

    def build(self, shapes: Shapes) -> None:
        self._channel_count = shapes.feature_map[0]

    def build_predictor(self, support: Support) -> Predictor:
        labels, descriptors = support.labels, _split_descriptors(support.features, self._channel_count)
        shots = labels.new_zeros(len(labels), support.ways).scatter_add_(1, labels, torch.ones_like(labels))
        ranks = torch.arange(int(shots.max()), device=labels.device)
        sorted_rows = (shots.cumsum(dim=1) - shots)[..., None] + ranks.minimum(shots[..., None] - 1)
        rows = labels.argsort(dim=1, stable=True).gather(1, sorted_rows.flatten(1))
        descriptors = descriptors.take_along_dim(rows[..., None, None], dim=1)
        counts = shots[..., None] * descriptors.shape[2]
        descriptors = descriptors.reshape(*shots.shape, -1, self._channel_count)
        is_padding = torch.arange(descriptors.shape[2], device=labels.device) >= counts
        rank_weights = ~is_padding[..., : self.k] * self.k / counts.clamp_max(self.k).to(descriptors.dtype)
        return _Dn4Predictor(descriptors=descriptors, is_padding=is_padding, rank_weights=rank_weights)

    def load_predictor(self, state: Mapping[str, Tensor]) -> Predictor:
        return _Dn4Predictor(**state)
