"""LaplacianShot (Ziko et al., 2020)."""

import torch
from torch import Tensor

from fslkit import Support, option, squared_distances
from fslkit_plugins.classifiers.bd_cspn import BdCspn


class LaplacianShot(BdCspn):
    """Ziko et al. (2020): distances to BD-CSPN's prototypes, with a Laplacian term over neighbouring queries."""

    neighbours: int = option(2, "Each query's neighbours among the other queries.", at_least=1)
    pull: float = option(0.7, "The weight of the Laplacian term, the paper's lambda.", at_least=0)
    steps: int = option(20, "Updates of all the labels.", at_least=0, at_most=100_000)

    def get_unused_options(self) -> dict[str, str]:
        if not self.steps:
            return dict.fromkeys(("neighbours", "pull"), "steps above 0")
        return {} if self.pull else dict.fromkeys(("neighbours", "steps"), "pull above 0")

    def score(self, queries: Tensor, prototypes: Tensor, support: Support) -> Tensor:
        """It works on `[E, W, Q]`, since a softmax along a short last axis is ten times slower."""
        logits = unary_logits = -squared_distances(self.rectify_prototypes(queries, prototypes, support), queries)
        affinities = self._compute_affinities(queries.detach())
        for _ in range(self.steps):
            logits = torch.baddbmm(unary_logits, logits.softmax(dim=1), affinities)
        return logits.mT

    def _compute_affinities(self, queries: Tensor) -> Tensor:
        """`[E, Q, Q]`: the weighted neighbour graph. For a few neighbours, repeated minima are faster than `topk`."""
        distances = squared_distances(queries, queries)
        distances.diagonal(dim1=1, dim2=2).fill_(torch.inf)
        affinities = torch.zeros_like(distances)
        for _ in range(min(self.neighbours, queries.shape[1] - 1)):
            nearest = distances.min(dim=2, keepdim=True).indices
            affinities.scatter_(2, nearest, self.pull)
            distances.scatter_(2, nearest, torch.inf)
        return affinities.mT
