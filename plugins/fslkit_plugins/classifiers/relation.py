"""Relation networks (Sung et al., 2018)."""

import torch
from torch import Tensor, nn

from fslkit import Classifier, Shapes, Support, option
from fslkit_plugins.classifiers.batching import split_rows


class Relation(Classifier):
    """Sung et al. (2018): a small network scores each query's feature map beside each class's mean map.

    Its output is a logit, for the softmax loss, where the paper regresses a sigmoid on 0 and 1.
    """

    capturable = True
    filters: int = option(64, "Filters of its two convolutions.", at_least=1, at_most=4096)
    hidden: int = option(8, "Units of the hidden layer after the convolutions.", at_least=1, at_most=4096)

    def build(self, shapes: Shapes) -> None:
        self.map = shapes.feature_map if len(shapes.feature_map) == 3 else (shapes.features, 1, 1)
        size = 3 if max(self.map[1:]) > 1 else 1
        # A convolution of the two maps joined is the sum of one for each, which need not be done for every pair.
        self.of_query, self.of_class = (nn.Conv2d(self.map[0], self.filters, size, padding="same") for _ in range(2))
        self.rest = nn.Sequential(
            *(nn.BatchNorm2d(self.filters), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True)),
            *(nn.Conv2d(self.filters, self.filters, size, padding="same"), nn.BatchNorm2d(self.filters), nn.ReLU()),
            *(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(self.filters, self.hidden), nn.LeakyReLU()),
            nn.Linear(self.hidden, 1),
        )

    def score(self, queries: Tensor, prototypes: Tensor, support: Support) -> Tensor:
        query_maps, class_maps = (
            conv(each.reshape(-1, *self.map)).unflatten(0, each.shape[:2])
            for conv, each in ((self.of_query, queries), (self.of_class, prototypes))
        )
        if self.training or torch.compiler.is_compiling():  # batch norm needs all pairs, and a graph any query count
            return self._score_pairs(query_maps, class_maps)
        batches = split_rows(query_maps.shape[1], class_maps.numel())
        return torch.cat([self._score_pairs(query_maps[:, rows], class_maps) for rows in batches], dim=1)

    def _score_pairs(self, query_maps: Tensor, class_maps: Tensor) -> Tensor:
        """`[E, Q, C, H, W]` query maps and `[E, ways, C, H, W]` class maps to `[E, Q, ways]`."""
        pairs = query_maps[:, :, None] + class_maps[:, None]
        scores: Tensor = self.rest(pairs.flatten(0, 2))
        return scores.view(pairs.shape[:3])
