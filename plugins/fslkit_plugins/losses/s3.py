"""The structured support set loss of CDFS (Rahimpour and Qi)."""

from typing import Literal

import torch
from torch import Tensor

from fslkit import FslError, Loss, Step, option, squared_distances
from fslkit_plugins.losses.s3_search import find_most_violating


class S3(Loss):
    """CDFS's structured support set loss (Rahimpour and Qi, Eqs. 5 to 8).

    With `F(a)` minus the summed squared distance of points to their prototypes under assignment `a`, it is
    `max(0, max_a [F(a) + gamma * (1 - AMI(y, a))] - F(y))`.
    """

    weight: float = option(0.005, "Its coefficient in the total loss.", at_least=0)
    gamma: float = option(0.01, "The size of the margin.", at_least=0)
    margin: Literal["ami", "nmi"] = option("ami", "nmi does not correct the mutual information for chance.")
    points: Literal["auto", "support", "episode"] = option(
        "auto", "episode adds the queries. auto does so with one shot or none, where the support alone gives 0."
    )

    def forward(self, step: Step) -> Tensor:
        support_count = step.support.features.shape[1]
        is_multi_shot = support_count > step.support.ways
        if self.points == "support" and not is_multi_shot:
            raise FslError("S3 on the support alone needs two shots or more. Set loss.s3.points=episode.")
        rows = slice(support_count if is_multi_shot and self.points != "episode" else None)
        return self.compute_hinge(squared_distances(step.embeddings[rows], step.prototypes[0]), step.labels[rows])

    def compute_hinge(self, distances: Tensor, labels: Tensor) -> Tensor:
        """From `[N, W]` squared distances and `[N]` true labels."""
        arrays = distances.detach().cpu().numpy(), labels.cpu().numpy()
        assignment, ami = find_most_violating(*arrays, self.gamma, adjusted=self.margin == "ami")
        pair_distances = distances.gather(
            1, torch.stack([labels, torch.from_numpy(assignment).to(labels.device)], dim=1)
        )
        return ((pair_distances[:, 0] - pair_distances[:, 1]).sum() + self.gamma * (1 - ami)).clamp_min(0)
