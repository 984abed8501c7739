"""The predictors of `nearest`. Shapes: E episodes, W ways, A anchors, K directions, Q queries, D features."""

import torch
from torch import Tensor
from torch.nn import functional

from fslkit import Predictor, squared_distances

_RUNNER_UP_WEIGHT = 0.4


class NearestPredictor(Predictor):
    """A class's logit is `scale` times its best score: an anchor's offset minus the squared distance to it.

    The buffers' names are part of the stored model format.
    """

    cosine: Tensor
    scale: Tensor
    centre: Tensor
    """`[E, D]`."""
    basis: Tensor
    """`[E, K, D]`: the orthonormal directions of within-class variation."""
    cuts: Tensor
    """`[E, K]`: the fraction that whitening removes along each direction."""
    gain: Tensor
    """`[E]`: multiplies whitened features, unless `cosine`."""
    anchors: Tensor
    """`[E, A, D]`: the class means or the examples, embedded."""
    owners: Tensor
    """`[E, A]`: each anchor's class."""
    offsets: Tensor
    """`[E, A]`."""
    spreads: Tensor
    """`[E, W]`: each class's variance, relative to the pooled one."""

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__(**tensors)
        self._is_cosine = bool(self.cosine)  # a traced graph cannot branch on a tensor

    def whiten(self, features: Tensor) -> Tensor:
        """`[E, Q, D]` to `[E, Q, D]`."""
        points = (functional.normalize(features, dim=-1) if self._is_cosine else features) - self.centre[:, None]
        return points - (points @ self.basis.mT * self.cuts[:, None]) @ self.basis if self.cuts.numel() else points

    def embed(self, features: Tensor) -> Tensor:
        points = self.whiten(features)
        return functional.normalize(points, dim=-1) if self._is_cosine else points * self.gain[:, None, None]

    def forward(self, queries: Tensor) -> Tensor:
        scores, ways = (
            self.offsets[:, None] - squared_distances(self.embed(queries), self.anchors),
            self.spreads.shape[1],
        )
        if self.anchors.shape[1] != ways:
            lowest = scores.new_full((*scores.shape[:2], ways), torch.finfo(scores.dtype).min)
            scores = lowest.scatter_reduce(2, self.owners[:, None].expand_as(scores), scores, "amax")
        return self.scale * scores

    def compute_familiarity(self, queries: Tensor, logits: Tensor) -> Tensor:
        """High near the best class, relative to that class's spread, and far from the runner-up."""
        scores, classes = (logits / self.scale).topk(2)
        return scores[..., 0] / self.spreads.gather(1, classes[..., 0]) - _RUNNER_UP_WEIGHT * scores[..., 1]


class NearestDetector(NearestPredictor):
    """For familiarity alone. Its scores do not depend on the number of examples in a class."""

    exponent: Tensor
    size_factors: Tensor
    """`[E, W]`: the expected squared distance of a known image to each class, up to a common factor."""

    def embed(self, features: Tensor) -> Tensor:
        points = self.whiten(features)
        return points / points.square().sum(dim=-1, keepdim=True).clamp_min(1e-24) ** self.exponent

    def forward(self, queries: Tensor) -> Tensor:
        return super().forward(queries) / self.size_factors[:, None]
