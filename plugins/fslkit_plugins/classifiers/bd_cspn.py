"""BD-CSPN (Liu et al., 2020)."""

import torch
from torch import Tensor

from fslkit import Support
from fslkit_plugins.classifiers.normalisation import NormalisingClassifier, compute_cosines


class BdCspn(NormalisingClassifier):
    """Liu et al. (2020): each prototype becomes a weighted mean of its support and of the queries nearest to it."""

    @property
    def transductive(self) -> bool:
        return True

    def rectify_prototypes(self, queries: Tensor, prototypes: Tensor, support: Support) -> Tensor:
        """`[E, Q, D]` queries and `[E, W, D]` prototypes to `[E, W, D]`."""
        shifted = queries + (support.features.mean(dim=1, keepdim=True) - queries.mean(dim=1, keepdim=True))
        points = torch.cat([support.features, shifted], dim=1)
        cosines = compute_cosines(points, prototypes)
        labels = torch.cat([support.labels, cosines[:, -queries.shape[1] :].argmax(dim=-1)], dim=1)
        is_member = labels[..., None] == torch.arange(support.ways, device=labels.device)
        return cosines.where(is_member, -torch.inf).softmax(dim=1).mT @ points

    def score(self, queries: Tensor, prototypes: Tensor, support: Support) -> Tensor:
        return compute_cosines(queries, self.rectify_prototypes(queries, prototypes, support))
