"""The k-nearest-neighbour classifier."""

import torch
from torch import Tensor

from fslkit import Support, option, squared_distances
from fslkit_plugins.classifiers.normalisation import NormalisingClassifier


class Knn(NormalisingClassifier):
    """A vote of the nearest support images. A tie goes to the class with the nearest of them."""

    k: int = option(1, "Images that vote, or all if there are fewer.", at_least=1)

    def score(self, queries: Tensor, prototypes: Tensor, support: Support) -> Tensor:
        k = min(self.k, support.labels.shape[1])
        nearest = squared_distances(queries, support.features).topk(k, largest=False).indices
        neighbour_labels = support.labels[:, None].expand(-1, queries.shape[1], -1).gather(2, nearest)
        tie_breaks = torch.arange(k, 0, -1, device=queries.device).expand_as(neighbour_labels) / (k + 1)
        zeros = queries.new_zeros(*queries.shape[:2], support.ways)
        return zeros.scatter_reduce(2, neighbour_labels, tie_breaks, "amax").scatter_add(
            2, neighbour_labels, torch.ones_like(tie_breaks)
        )
