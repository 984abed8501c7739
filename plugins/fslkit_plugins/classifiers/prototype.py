"""Prototypical networks (Snell et al., 2017)."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from fslkit import Classifier, FslError, Support, option, squared_distances
from fslkit_plugins.classifiers.batching import split_rows
from fslkit_plugins.classifiers.power import apply_signed_power


class Prototype(Classifier):
    """Snell et al. (2017): a logit is minus the squared distance to the mean of a class's support."""

    capturable = True
    length: float | None = option(
        None, "Scale every embedding to this length first. A longer one sharpens the softmax.", above=0
    )

    power: float = option(
        1.0, "Exponent applied to features before length, keeping their sign. 0.5 takes square roots.", above=0
    )
    unlabelled: int = option(
        0, "Use this many of the sampler's unlabelled images per class, to refine the prototypes.", at_least=0
    )
    assignment: Literal["hard", "soft"] = option(
        "hard", "Assign each unlabelled image to the nearest prototype (hard), or by the softmax (soft)."
    )

    def get_unused_options(self) -> dict[str, str]:
        return {} if self.unlabelled else {"assignment": "unlabelled above 0"}

    def project(self, features: Tensor) -> Tensor:
        features = features if self.power == 1 else apply_signed_power(features, self.power)
        return features if self.length is None else self.length * functional.normalize(features)

    def represent(self, support: Support) -> Tensor:
        means, unlabelled_count = support.means(), self.unlabelled * support.ways
        if not unlabelled_count:
            return means
        if support.unlabelled is None or support.unlabelled.shape[1] < unlabelled_count:
            raise FslError(
                f"classifier.unlabelled = {self.unlabelled} needs a sampler that draws that many unlabelled images "
                "per class, such as semi_supervised. To use them only in scoring, set evaluate.classifier.unlabelled. "
                "With fsl fit, remove this option and pass --unlabelled."
            )
        origin, unlabelled = means[:, :1].detach(), support.unlabelled[:, :unlabelled_count]
        counts = torch.zeros_like(means[..., 0]).scatter_add_(
            1, support.labels, torch.ones_like(support.features[..., 0])
        )
        sums = counts[..., None] * (means - origin)
        for rows in split_rows(unlabelled_count, support.ways):
            logits = -squared_distances(unlabelled[:, rows], means)
            assignments = logits.softmax(dim=-1)
            if self.assignment == "hard":
                assignments = functional.one_hot(logits.argmax(dim=-1), support.ways).to(unlabelled.dtype)
            sums, counts = sums + assignments.mT @ (unlabelled[:, rows] - origin), counts + assignments.sum(dim=1)
        return origin + sums / counts[..., None]
